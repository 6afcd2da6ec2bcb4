"""Compile and run simulation.pyx, whose loop calls a network without the GIL."""

import numpy as np
import pendulum
import pyximport

import fastmlp

# In a setup.py, pass the same include_dirs to the Extension.
pyximport.install(build_dir="build", setup_args={"include_dirs": [fastmlp.get_include()]})
from simulation import simulate_pendulum  # noqa: E402

net = pendulum.train_network()
states = np.array(pendulum.INITIAL_STATES)
for state in states:
    simulate_pendulum(net, state, pendulum.TIME_STEP_SECONDS, 1000)
pendulum.check_final_states(states, 1000)
