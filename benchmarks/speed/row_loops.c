/* Loops that predict one row per call, as a simulator would, without Python's call overhead. */
#include <stddef.h>

#include "fastmlp.h"

float *fann_run(void *network, float *x);
void exported_predict(const float *x, float *y);

void run_fastmlp_loop(float *x, float *y, size_t row_count, size_t column_count, void *model,
                      void *scratch)
{
    for (size_t i = 0; i < row_count; i++)
        fastmlp_predictf(model, x + i * column_count, 1, y + i, scratch);
}

void run_fann_loop(float *x, float *y, size_t row_count, size_t column_count, void *network)
{
    for (size_t i = 0; i < row_count; i++) y[i] = *fann_run(network, x + i * column_count);
}

void run_exported_loop(float *x, float *y, size_t row_count, size_t column_count)
{
    for (size_t i = 0; i < row_count; i++) exported_predict(x + i * column_count, y + i);
}
