"""Call a network from a Numba loop that has released the GIL."""

import numba
import numpy as np
import pendulum

import fastmlp

predict = fastmlp.Snapshot.ctypes.predict


@numba.njit(nogil=True)
def simulate_pendulum(handle, scratch, state, time_step, step_count):
    acceleration = np.empty(1)
    for _ in range(step_count):
        if predict(handle, state.ctypes, 1, acceleration.ctypes, scratch.ctypes):
            raise ValueError("state must be finite, got NaN or infinity")
        state[1] += time_step * acceleration[0]
        state[0] += time_step * state[1]


# snapshot.handle is valid only while snapshot is referenced.
snapshot = pendulum.train_network().snapshot()
scratch = snapshot.new_scratch()
states = pendulum.INITIAL_STATES.copy()
for state in states:
    simulate_pendulum(snapshot.handle, scratch, state, pendulum.TIME_STEP_SECONDS, 1000)
pendulum.check_final_states(states, 1000)
