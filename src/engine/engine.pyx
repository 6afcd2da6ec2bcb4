# An engine contains all the arithmetic for one instruction set and one dtype. This file is
# translated to C once, and the C is compiled once per engine.
#
# The parts are included rather than imported, so that the C compiler can inline across them. They
# share one namespace, so each lists the earlier parts that it uses, and a test checks the lists.
# `inline` functions are always inlined, which unrolls loops over constant arguments into registers.

from cpython.pycapsule cimport PyCapsule_New

from job cimport Engine

include "math/vectors.pyx"
include "math/elementary.pyx"
include "math/activations.pyx"
include "math/microkernel.pyx"
include "math/gemm.pyx"
include "math/integer_format.pyx"
include "math/quantization.pyx"
include "math/integer_gemm.pyx"
include "math/integer_kernels.pyx"
include "blocks.pyx"
include "inputs/tables.pyx"
include "inputs/statistics.pyx"
include "inputs/numeric_embeddings.pyx"
include "inputs/category_embeddings.pyx"
include "inputs/encoder.pyx"
include "optimizers/updates.pyx"
include "optimizers/soap.pyx"
include "optimizers/segments.pyx"
include "passes/outputs.pyx"
include "passes/sparse.pyx"
include "passes/operands.pyx"
include "passes/forward.pyx"
include "passes/prediction.pyx"
include "passes/losses.pyx"
include "passes/gradients.pyx"
include "passes/backward.pyx"
include "passes/jacobians.pyx"
include "planning.pyx"
include "batches.pyx"

cdef Engine entry_points = Engine(
    lane_count=LANES,
    integer_kernels=&native_integer_kernels,
    make_plan=make_plan,
    run_job=run_job,
    accumulate_statistics=accumulate_statistics,
    get_packed_size=get_packed_size,
    pack_weights=pack_layer_weights,
    activate_array=activate_array,
    compute_sigmoid_derivative=compute_sigmoid_derivative,
)
engine = PyCapsule_New(&entry_points, "fastmlp.engine", NULL)
