# fastmlp's C interface for Cython. It is documented in fastmlp.h.

cdef extern from "fastmlp.h" nogil:
    ctypedef struct Model "fastmlp_model"

    enum:
        OK "FASTMLP_OK"
        NOT_FINITE "FASTMLP_NOT_FINITE"

    size_t n_inputs "fastmlp_n_inputs"(const Model* model)
    size_t n_outputs "fastmlp_n_outputs"(const Model* model)
    size_t scratch_bytes "fastmlp_scratch_bytes"(const Model* model)

    int predict "fastmlp_predict"(
        const Model* model, const double* x, size_t rows, double* y, void* scratch
    )
    int predictf "fastmlp_predictf"(
        const Model* model, const float* x, size_t rows, float* y, void* scratch
    )
    int jacobian "fastmlp_jacobian"(
        const Model* model, const double* x, size_t rows, double* dy_dx, void* scratch
    )
    int jacobianf "fastmlp_jacobianf"(
        const Model* model, const float* x, size_t rows, float* dy_dx, void* scratch
    )

    void retain "fastmlp_retain"(const Model* model)
    void release "fastmlp_release"(const Model* model)


cdef inline const Model* acquire(object network) except NULL:
    """Return a handle to a new snapshot of a `Network`, for the caller to release."""
    snapshot = network.snapshot()
    cdef const Model* model = <const Model*><size_t>snapshot.handle
    retain(model)
    return model
