"""Compile simulator.c, pass it a snapshot handle, and call it from several threads."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pendulum

import fastmlp

source = Path(__file__).with_name("simulator.c")
flags = ["-O2", "-shared", "-fPIC", "-I", fastmlp.get_include()]
subprocess.run(["cc", *flags, source, "-o", "simulator.so"], check=True)
simulator = ctypes.CDLL("./simulator.so")

snapshot = pendulum.train_network().snapshot()
simulator.set_dynamics(ctypes.c_void_p(snapshot.handle))
del snapshot  # the simulator has retained the handle

states = pendulum.INITIAL_STATES.copy()
time_step = ctypes.c_double(pendulum.TIME_STEP_SECONDS)
with ThreadPoolExecutor(2) as pool:
    statuses = pool.map(
        lambda state: simulator.simulate_pendulum(state.ctypes, time_step, 1000), states
    )
    assert not any(statuses)
simulator.set_dynamics(None)
pendulum.check_final_states(states, 1000)
