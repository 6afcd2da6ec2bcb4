# The core binds the engines to Python. It is compiled for the baseline CPU, so it can be imported
# on any machine, and it loads the fastest engine that the CPU supports.

cimport numpy as cnp

cnp.import_array()

include "../platform/threads.pyx"
include "codes.pyx"
include "dispatch.pyx"
include "arrays.pyx"
include "model.pyx"
include "thread_controller.pyx"
include "execution.pyx"
include "predictor.pyx"
include "snapshots.pyx"
include "optimizer.pyx"
include "custom_loss.pyx"
include "objective.pyx"
include "linear_algebra.pyx"
include "statistics.pyx"
include "backup.pyx"
include "incremental.pyx"
include "kernels.pyx"
