/* fastmlp's C interface. `fastmlp.get_include()` returns this directory. No library is linked.
 *
 * A handle is an immutable copy of a network: `network.snapshot().handle` in Python.
 * These functions do not need the GIL, call Python or allocate. Any number of
 * threads may share a handle, provided that each has its own scratch.
 */
#ifndef FASTMLP_H
#define FASTMLP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fastmlp_model fastmlp_model;

enum {
    FASTMLP_OK = 0,
    /* An input was infinite, too large for the network's dtype, or NaN where the network
     * does not accept missing values. The results of the other rows are valid. */
    FASTMLP_NOT_FINITE = 1
};

/* Private: the leading fields of a handle. Later versions only append fields. */
struct fastmlp_head {
    size_t n_inputs, n_outputs, scratch_bytes;
    int (*predict)(const fastmlp_model *, const double *, size_t, double *, void *);
    int (*predictf)(const fastmlp_model *, const float *, size_t, float *, void *);
    int (*jacobian)(const fastmlp_model *, const double *, size_t, double *, void *);
    int (*jacobianf)(const fastmlp_model *, const float *, size_t, float *, void *);
    void (*retain)(const fastmlp_model *);
    void (*release)(const fastmlp_model *);
};
#define FASTMLP_HEAD(model) ((const struct fastmlp_head *)(const void *)(model))

static inline size_t fastmlp_n_inputs(const fastmlp_model *model)
{
    return FASTMLP_HEAD(model)->n_inputs;
}

static inline size_t fastmlp_n_outputs(const fastmlp_model *model)
{
    return FASTMLP_HEAD(model)->n_outputs;
}

/* Return the scratch size for any call. The scratch may be unaligned and uninitialized. */
static inline size_t fastmlp_scratch_bytes(const fastmlp_model *model)
{
    return FASTMLP_HEAD(model)->scratch_bytes;
}

/* Read x[rows][n_inputs] and write y[rows][n_outputs], which are unscaled and must not overlap.
 * Both element types work with both network dtypes. The result is bitwise identical to that of
 * `Network.predict`. */
static inline int fastmlp_predict(
    const fastmlp_model *model, const double *x, size_t rows, double *y, void *scratch)
{
    return FASTMLP_HEAD(model)->predict(model, x, rows, y, scratch);
}

static inline int fastmlp_predictf(
    const fastmlp_model *model, const float *x, size_t rows, float *y, void *scratch)
{
    return FASTMLP_HEAD(model)->predictf(model, x, rows, y, scratch);
}

/* Read x[rows][n_inputs] and write dy_dx[rows][n_outputs][n_inputs], as `Network.jacobian` does. */
static inline int fastmlp_jacobian(
    const fastmlp_model *model, const double *x, size_t rows, double *dy_dx, void *scratch)
{
    return FASTMLP_HEAD(model)->jacobian(model, x, rows, dy_dx, scratch);
}

static inline int fastmlp_jacobianf(
    const fastmlp_model *model, const float *x, size_t rows, float *dy_dx, void *scratch)
{
    return FASTMLP_HEAD(model)->jacobianf(model, x, rows, dy_dx, scratch);
}

/* Add a reference. A handle is freed once its `Snapshot` and all references are released. */
static inline void fastmlp_retain(const fastmlp_model *model)
{
    FASTMLP_HEAD(model)->retain(model);
}

/* Release a reference. Like `free`, this accepts NULL. */
static inline void fastmlp_release(const fastmlp_model *model)
{
    if (model) FASTMLP_HEAD(model)->release(model);
}

#ifdef __cplusplus
}
#endif
#endif
