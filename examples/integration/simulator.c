/* A simulator that retains a snapshot handle. It links against neither fastmlp nor Python. */
#include <stdlib.h>

#include "fastmlp.h"

static const fastmlp_model *dynamics;

void set_dynamics(const fastmlp_model *model)
{
    if (model) fastmlp_retain(model);
    fastmlp_release(dynamics);
    dynamics = model;
}

/* Advance state, which is (angle, angular velocity), in place. Concurrent calls are safe. */
int simulate_pendulum(double *state, double time_step, int step_count)
{
    void *scratch = malloc(fastmlp_scratch_bytes(dynamics));
    int status = scratch ? FASTMLP_OK : -1;
    for (int i = 0; i < step_count && status == FASTMLP_OK; i++) {
        double acceleration;
        status = fastmlp_predict(dynamics, state, 1, &acceleration, scratch);
        state[1] += time_step * acceleration;
        state[0] += time_step * state[1];
    }
    free(scratch);
    return status;
}
