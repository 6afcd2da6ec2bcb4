"""A failed allocation raises MemoryError and leaves the network usable."""

import os
import subprocess
import sys

import pytest

MEMORY_LIMIT_PROGRAM = """
import resource, sys
import numpy as np
import fastmlp._io.model_file
from fastmlp import Network

path, X = sys.argv[1], np.ones((40, 700))
Network([700, 1]).fit(X, X[:, 0], epochs=1)  # loads the engines
net = Network([700, 1500, 1], seed=0)
net.save(path)
call = compile(sys.argv[2], "call", "eval")
_, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
for headroom_bytes in range(0, 2**28, 2**20):
    with open("/proc/self/statm") as file:
        used_bytes = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + headroom_bytes, hard_limit))
    try:
        eval(call)
        break
    except MemoryError:
        pass
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (hard_limit, hard_limit))
    assert np.isfinite(net.predict(X[0])).all()
print(headroom_bytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS and /proc on Linux")
@pytest.mark.skipif(
    "san" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers exceed the address space limit"
)
@pytest.mark.parametrize(
    "call", ["net.fit(X, X[:, 0], epochs=1)", "net.snapshot()", "net.save(path)", "net.load(path)"]
)
def test_allocation_failure_raises_memory_error(call, tmp_path):
    # A fixed mmap threshold makes malloc unmap freed blocks, so new ones count against RLIMIT_AS.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    command = [sys.executable, "-c", MEMORY_LIMIT_PROGRAM, tmp_path / "model", call]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert 0 < int(result.stdout) < 2**27
