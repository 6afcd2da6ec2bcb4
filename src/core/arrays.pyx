# Conversion of NumPy arrays to engine tables, and allocation and validation of arrays.

cimport numpy as cnp

cimport system
from job cimport *

cdef DType[9] SIGNED_DTYPES, UNSIGNED_DTYPES  # indexed by item size
SIGNED_DTYPES[1] = INT8
SIGNED_DTYPES[2] = INT16
SIGNED_DTYPES[4] = INT32
SIGNED_DTYPES[8] = INT64
UNSIGNED_DTYPES[1] = UINT8
UNSIGNED_DTYPES[2] = UINT16
UNSIGNED_DTYPES[4] = UINT32
UNSIGNED_DTYPES[8] = UINT64


cdef inline bint is_real_array(object array) noexcept:
    cdef int type_number
    if not cnp.PyArray_CheckExact(array):
        return False
    type_number = cnp.PyArray_TYPE(array)
    return 0 <= type_number <= cnp.NPY_LONGDOUBLE or type_number == cnp.NPY_FLOAT16


cdef inline DType get_dtype(cnp.ndarray array) noexcept:
    cdef int type_number = cnp.PyArray_TYPE(array)
    if type_number == cnp.NPY_FLOAT:
        return FLOAT32
    if type_number == cnp.NPY_DOUBLE:
        return FLOAT64
    if type_number == cnp.NPY_FLOAT16:
        return FLOAT16
    # On Windows, NumPy's long double is a double, but Clang's is wider.
    if type_number == cnp.NPY_LONGDOUBLE:
        return FLOAT64 if cnp.PyArray_ITEMSIZE(array) == sizeof(double) else LONG_DOUBLE
    if type_number == cnp.NPY_BOOL:
        return BOOL
    if cnp.PyTypeNum_ISSIGNED(type_number):
        return SIGNED_DTYPES[cnp.PyArray_ITEMSIZE(array)]
    return UNSIGNED_DTYPES[cnp.PyArray_ITEMSIZE(array)]


cdef inline void init_dense_table(Table* table, cnp.ndarray array, bint is_row) noexcept:
    """Point `table` at `array`. A 1-D array is one row if `is_row`, otherwise one column."""
    table.data = cnp.PyArray_BYTES(array)
    table.itemsize = cnp.PyArray_ITEMSIZE(array)
    table.row_count = table.column_count = 1
    table.row_stride = 0
    table.column_stride = table.itemsize
    if not is_row:
        table.row_count = array.shape[0]
        table.row_stride = array.strides[0]
    if is_row or array.ndim == 2:
        table.column_count = array.shape[array.ndim - 1]
        if table.column_count > 1:
            table.column_stride = array.strides[array.ndim - 1]
    table.end = (
        table.data
        + max(<intp>0, (table.row_count - 1) * table.row_stride)
        + table.column_count * table.itemsize
    )
    table.dtype = get_dtype(array)
    table.is_swapped = not cnp.PyArray_ISNOTSWAPPED(array)
    table.is_unaligned = not cnp.PyArray_ISALIGNED(array)
    table.has_native_rows = (
        table.dtype <= FLOAT64
        and table.column_stride == table.itemsize
        and not (table.is_swapped or table.is_unaligned)
    )


cdef int init_table(Table* table, object source) except -1:
    """Point `table` at a dense or sparse `source`, which the caller must keep alive."""
    if is_real_array(source):
        init_dense_table(table, source, False)
        return 0
    table.row_count, table.column_count = source.shape
    table.dtype = FLOAT64
    table.data = <const char*>get_data(source.values)
    table.row_starts = <const intp*>get_data(source.row_starts)
    table.entry_columns = <const intp*>get_data(source.column_indices)
    return 0


cdef inline void* get_data(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline char* align_to_cache_line(char* memory) noexcept nogil:
    return memory + (-<size_t>memory & (CACHE_LINE_BYTES - 1))


cdef inline int get_float_type(bint is_double) noexcept:
    return cnp.NPY_DOUBLE if is_double else cnp.NPY_FLOAT


def get_physical_memory():
    return system.get_physical_memory_bytes()


cpdef cnp.ndarray allocate_padded(intp count, object dtype):
    """Return `count` zeros that start on a cache line and are followed by PADDING elements."""
    cdef intp length = count + PADDING + CACHE_LINE_BYTES // sizeof(float)
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &length, dtype.num, False)
    cdef char* start = cnp.PyArray_BYTES(memory)
    cdef intp offset = (align_to_cache_line(start) - start) // cnp.PyArray_ITEMSIZE(memory)
    return memory[offset : offset + count]


cpdef cnp.ndarray copy_padded(cnp.ndarray array):
    cdef cnp.ndarray copy = allocate_padded(cnp.PyArray_SIZE(array), array.dtype)
    if array.ndim != 1:
        copy = copy.reshape((<object>array).shape)
    cnp.PyArray_CopyInto(copy, array)
    return copy


cdef inline bint is_c_array(object array, int type_number) noexcept:
    """Return whether `array` is an aligned, C-contiguous, native array of `type_number`."""
    return (
        cnp.PyArray_Check(array)
        and cnp.PyArray_TYPE(array) == type_number
        and cnp.PyArray_ISCARRAY_RO(array)
    )


cdef int check_vector(cnp.ndarray vector, int type_number, intp count, str name) except -1:
    """Check the dtype, layout and size of `vector`, since compiled loops have no bounds checks."""
    if not is_c_array(vector, type_number) or cnp.PyArray_SIZE(vector) != count:
        raise ValueError(
            f"{name} must be {count} contiguous {cnp.PyArray_DescrFromType(type_number)} values, "
            f"got shape {getattr(vector, 'shape', None)} and dtype {getattr(vector, 'dtype', None)}"
        )
    return 0


cdef inline bint is_overlapping(cnp.ndarray out, cnp.ndarray other) except -1:
    cdef char* start = cnp.PyArray_BYTES(out)
    cdef char* low = cnp.PyArray_BYTES(other)
    cdef char* high = low + cnp.PyArray_ITEMSIZE(other)
    cdef intp extent
    cdef int axis
    for axis in range(other.ndim):
        extent = (other.shape[axis] - 1) * other.strides[axis]
        low += min(extent, <intp>0)
        high += max(extent, <intp>0)
    return start < high and low < start + cnp.PyArray_NBYTES(out)


cdef int check_out(object out, int ndim, intp* shape) except -1:
    cdef int axis
    if not cnp.PyArray_Check(out):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    if cnp.PyArray_TYPE(out) not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
        raise ValueError(f"out must have dtype float32 or float64, got {out.dtype}")
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out must be writable, got a read-only array")
    if (
        cnp.PyArray_NDIM(out) != ndim
        or not cnp.PyArray_CompareLists(cnp.PyArray_DIMS(out), shape, ndim)
    ):
        expected = tuple([shape[axis] for axis in range(ndim)])
        raise ValueError(f"out must have shape {expected}, got shape {out.shape}")
    return 0


cdef inline object copy_to_output(cnp.ndarray result, object out):
    if out is None:
        return result
    if out is not result:
        cnp.PyArray_CopyInto(out, result)
    return out
