# The table of the integer kernels, as compiled for this module's instruction set.
#
# Uses: integer_format, quantization, integer_gemm.

from simd cimport *

cdef IntegerKernels native_integer_kernels = IntegerKernels(
    has_fast_int16=HAS_FAST_INT16,
    has_int8_dot=HAS_INT8_DOT,
    mr=INTEGER_MR,
    quantize_lanes=quantize_lanes,
    quantize_transposed=quantize_transposed,
    run_gemm=run_integer_gemm,
    quantize_row=NULL,
    pack_weights=NULL,
    run_gemm_row_major=NULL,
)
if REAL_BYTES == 4:  # only prediction uses these, and a quantized model is always float32
    native_integer_kernels.quantize_row = quantize_row
    native_integer_kernels.pack_weights = pack_quantized_weights
    native_integer_kernels.run_gemm_row_major = run_integer_gemm_row_major
