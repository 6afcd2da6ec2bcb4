# Selection of an instruction set, and lazy loading of its engines.

import os
from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint64_t

from atomics cimport *
from built cimport get_built_isas
from job cimport Engine
from simd cimport (
    cpu_has_avx2, cpu_has_avx2_vnni, cpu_has_avx512, cpu_has_avx512_vnni, cpu_has_dotprod
)

cdef dict is_isa_supported = {
    "generic": True,
    "avx2": cpu_has_avx2(),
    "avx2_vnni": cpu_has_avx2_vnni(),
    "avx512": cpu_has_avx512(),
    "avx512_vnni": cpu_has_avx512_vnni(),
    "dotprod": cpu_has_dotprod(),
}
BUILT_ISAS = get_built_isas()  # from the slowest to the fastest
SUPPORTED_ISAS = tuple([name for name in BUILT_ISAS if is_isa_supported[name]])
if not SUPPORTED_ISAS:
    raise ImportError(
        f"fastmlp was built only for {', '.join(BUILT_ISAS)}, which this CPU does not support"
    )


cdef enum:
    MAX_ISAS = 8

# These are accessed atomically, since there may be no GIL.
cdef uint64_t selected_isa_index  # into SUPPORTED_ISAS
cdef uint64_t[MAX_ISAS][2] engine_addresses
assert len(is_isa_supported) <= MAX_ISAS


def get_isa():
    return SUPPORTED_ISAS[atomic_load(&selected_isa_index, SEQ_CST)]


def select_isa(str name):
    """Use the instruction set `name` for the kernels and for models that are compiled later."""
    if name not in SUPPORTED_ISAS:
        reason = "not supported by this CPU" if name in BUILT_ISAS else "no such instruction set"
        raise ValueError(f"FASTMLP_ISA={name}: {reason}; choose from {', '.join(SUPPORTED_ISAS)}")
    atomic_exchange(&selected_isa_index, SUPPORTED_ISAS.index(name), SEQ_CST)


cdef const Engine* get_engine(bint is_double) except NULL:
    cdef uint64_t isa_index = atomic_load(&selected_isa_index, SEQ_CST)
    cdef uint64_t address = atomic_load(&engine_addresses[isa_index][is_double], SEQ_CST)
    if not address:
        module = import_module(
            f"fastmlp._engines.{SUPPORTED_ISAS[isa_index]}_float{64 if is_double else 32}"
        )
        address = <uint64_t>PyCapsule_GetPointer(module.engine, "fastmlp.engine")
        atomic_exchange(&engine_addresses[isa_index][is_double], address, SEQ_CST)
    return <const Engine*>address


select_isa(os.environ.get("FASTMLP_ISA") or SUPPORTED_ISAS[len(SUPPORTED_ISAS) - 1])
