# A restorable copy of every array that training modifies.
#
# Uses: arrays.

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from job cimport intp


cdef void copy_arrays(list targets, list sources) noexcept:
    cdef cnp.ndarray source
    cdef intp i
    for i in range(len(sources)):
        source = sources[i]
        memcpy(get_data(targets[i]), get_data(source), cnp.PyArray_NBYTES(source))


@cython.final
@cython.auto_pickle(False)
cdef class Backup:
    """A copy of the parameters and the solver state of a `Model`."""

    cdef list live
    cdef readonly list saved

    def __cinit__(self, model):
        self.live = [model.parameters, *model.solver_state.arrays.values()]
        for array in self.live:
            check_vector(array, cnp.PyArray_TYPE(array), array.size, "each solver state array")
        self.saved = [array.copy() for array in self.live]

    cpdef void save(self) noexcept:
        copy_arrays(self.saved, self.live)

    cpdef void restore(self) noexcept:
        copy_arrays(self.live, self.saved)
