# An engine for an instruction set that adds only integer instructions to a base instruction set,
# such as VNNI to AVX2. It compiles the integer kernels, and takes all other code from the base
# engine. Both must have the same vector width and dtype.

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New

from job cimport Engine

include "math/vectors.pyx"
include "math/microkernel.pyx"
include "math/integer_format.pyx"
include "math/quantization.pyx"
include "math/integer_gemm.pyx"
include "math/integer_kernels.pyx"


cdef extern from *:
    const char* BASE_ENGINE_MODULE  # defined by setup.py

base_engine = import_module(BASE_ENGINE_MODULE.decode()).engine
cdef Engine entry_points = (<Engine*>PyCapsule_GetPointer(base_engine, "fastmlp.engine"))[0]
entry_points.integer_kernels = &native_integer_kernels
engine = PyCapsule_New(&entry_points, "fastmlp.engine", NULL)
