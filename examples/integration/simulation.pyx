cimport fastmlp

import numpy as np


def simulate_pendulum(network, double[::1] state, double time_step, int step_count):
    """Advance `state`, which is (angle, angular velocity), in place, without the GIL."""
    cdef const fastmlp.Model* model = fastmlp.acquire(network)
    cdef unsigned char[::1] scratch
    cdef double acceleration
    try:
        scratch = np.empty(fastmlp.scratch_bytes(model), np.uint8)
        with nogil:
            for _ in range(step_count):
                if fastmlp.predict(model, &state[0], 1, &acceleration, &scratch[0]) != fastmlp.OK:
                    raise ValueError("state must be finite, got NaN or infinity")
                state[1] += time_step * acceleration
                state[0] += time_step * state[1]
    finally:
        fastmlp.release(model)
