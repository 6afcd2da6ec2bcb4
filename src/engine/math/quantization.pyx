# Quantization and packing of the operands of integer GEMM. `integer_format.pyx` describes the
# layout of the result.
#
# Uses: vectors, microkernel, integer_format.

from libc.math cimport NAN
from libc.stdint cimport uint32_t

from job cimport *
from simd cimport *


cdef enum:
    FRACTION_BITS = 6  # fixed-point bits that are kept for rounding
    MAX_INT16_WEIGHT = 0x7FFFFFFF // (MAX_INT16_TERMS * MAX_INT16_INPUT)  # prevents int32 overflow

cdef extern from *:
    double MIN_QUANTIZATION_STEP "1e-30"  # keeps the reciprocal of a step finite

cdef struct Range:  # always includes zero
    vec low, high
    vec non_finite  # NaN if any value is not finite, otherwise zero

cdef struct AffineMap:  # x * factor + origin holds q as a fixed-point value in its low bits
    vec factor, origin


cdef inline int get_native_word_terms(Precision precision) noexcept nogil:
    """Return `get_word_terms` as a compile-time constant of this instruction set."""
    return 4 if HAS_INT8_DOT and precision == PRECISION_INT8 else 2


cdef inline vec get_fixed_point_constant() noexcept nogil:
    return get_rounding_constant(0) * splat(1.0 / (1 << FRACTION_BITS))


cdef inline void extend_range(Range* value_range, vec x) noexcept nogil:
    value_range.low = vec_min(x, value_range.low)
    value_range.high = vec_max(x, value_range.high)
    value_range.non_finite = mul_add(x, splat(0), value_range.non_finite)


cdef inline AffineMap compute_affine_map(
    const Range* value_range, Scheme scheme, Precision precision, vec* scale, vec* offset
) noexcept nogil:
    cdef bint is_int8 = precision == PRECISION_INT8
    cdef vec step, factor
    if scheme == SYMMETRIC:
        step = vec_max(value_range.high, -value_range.low)
        step *= splat(1.0 / 127 if is_int8 else 1.0 / MAX_INT16_WEIGHT)
    else:  # one level is reserved, so that zero can be represented exactly
        step = splat(1.0 / 254 if is_int8 else 1.0 / (2 * MAX_INT16_INPUT - 2))
        step = value_range.high * step - value_range.low * step
    step = vec_max(step, splat(MIN_QUANTIZATION_STEP))
    factor = splat(1) / step
    scale[0] = step + value_range.non_finite
    offset[0] = splat(0)
    if scheme != SYMMETRIC:
        offset[0] = (
            ((value_range.low * factor - splat(0.5)) + get_rounding_constant(0))
            - get_rounding_constant(0)
        )
        offset[0] -= splat(MIN_INT8_INPUT if is_int8 else -MAX_INT16_INPUT)
    return AffineMap(factor, get_fixed_point_constant() - offset[0])


cdef inline bits pack_term(vec fixed, int term, int word_terms) noexcept nogil:
    """Move the integer part of the fixed-point value `fixed` to position `term` of a word."""
    cdef int width = 32 // word_terms
    cdef int start = term * width
    cdef uint32_t mask = <uint32_t>((1 << width) - 1) << start
    if start:
        return shift_left(as_bits(fixed), start - FRACTION_BITS) & mask
    return shift_right(as_bits(fixed), FRACTION_BITS) & mask


cdef inline vec load_term(
    const real* source, intp stride, intp k, const Quantizer* quantizer, Scheme scheme
) noexcept nogil:
    cdef vec x = load(source + k * stride)
    return x * splat(quantizer.smoothing_scales[k]) if scheme == SMOOTHED else x


cdef inline vec pack_four_terms(
    real* out, const vec* x, AffineMap mapping, Scheme scheme, int word_terms
) noexcept nogil:
    """Quantize and store x[0:4]. For the symmetric scheme, return their sum as an int32."""
    cdef uint32_t packed_ones = 0x01010101U if word_terms == 4 else 0x00010001U
    cdef vec total = splat(0)
    cdef vec ones = as_vec(as_bits(splat(0)) | packed_ones)
    cdef bits word
    cdef int i, term
    for i in range(4 // word_terms):
        word = as_bits(splat(0))
        for term in range(word_terms):
            word |= pack_term(
                mul_add(x[i * word_terms + term], mapping.factor, mapping.origin), term, word_terms
            )
        store(out + i * NR, as_vec(word))
        if scheme == SYMMETRIC:
            total = multiply_add(
                as_vec(word), ones, total, INT8_DOT if word_terms == 4 else INT16_DOT
            )
    return total


cdef inline void pack_words(
    real* out, const real* source, intp stride, intp k_count, AffineMap mapping,
    const Quantizer* quantizer, Scheme scheme, int word_terms,
) noexcept nogil:
    """Quantize and pack `k_count` vectors from `source`.

    The dither of each lane is a Weyl sequence that starts at a hash of the lane index.
    """
    cdef uint32_t weyl_increment = 0x9E3779B9U if quantizer.dither else 0
    cdef uint32_t fraction_mask = (1 << FRACTION_BITS) - 1
    cdef bits noise = (
        as_bits(get_lane_indices() + get_rounding_constant(0)) * (quantizer.dither | 1)
        + quantizer.dither
    )
    cdef real* words = out + HEADER_ROWS * NR
    cdef vec total = splat(0)
    cdef vec[4] x
    cdef AffineMap dithered = AffineMap(mapping.factor, mapping.origin + splat(0.5))
    cdef intp k
    cdef int i
    if not quantizer.dither:
        noise = as_bits(splat(0)) | 0x80000000U
    for k from 0 <= k < k_count by 4:
        if k + 4 <= k_count:
            for i in range(4):
                x[i] = load_term(source, stride, k + i, quantizer, scheme)
        else:
            for i in range(4):
                x[i] = (
                    load_term(source, stride, k + i, quantizer, scheme)
                    if k + i < k_count
                    else splat(0)
                )
        if scheme == ASYMMETRIC:
            noise += weyl_increment
            dithered.origin = as_vec(
                as_bits(mapping.origin) | (shift_right(noise, 32 - FRACTION_BITS) & fraction_mask)
            )
        total += convert_int32_to_real(pack_four_terms(words, x, dithered, scheme, word_terms))
        words += 4 // word_terms * NR
    if scheme == SYMMETRIC:
        store(out + OFFSETS_ROW * NR, total)


cdef inline void quantize_with_scheme(
    real* out, const real* source, intp stride, intp k_count, Quantizer quantizer, Scheme scheme
) noexcept nogil:
    cdef Range[4] value_ranges  # independent dependency chains
    cdef vec scale, offset
    cdef intp vector_end = k_count - k_count % 4
    cdef intp k
    cdef int i
    for i in range(4):
        value_ranges[i] = Range(splat(0), splat(0), splat(0))
    for k from 0 <= k < vector_end by 4:
        for i in range(4):
            extend_range(&value_ranges[i], load_term(source, stride, k + i, &quantizer, scheme))
    for k in range(vector_end, k_count):
        extend_range(&value_ranges[0], load_term(source, stride, k, &quantizer, scheme))
    for i in range(1, 4):
        value_ranges[0].low = vec_min(value_ranges[0].low, value_ranges[i].low)
        value_ranges[0].high = vec_max(value_ranges[0].high, value_ranges[i].high)
        value_ranges[0].non_finite += value_ranges[i].non_finite
    cdef AffineMap mapping = compute_affine_map(
        value_ranges, scheme, quantizer.precision, &scale, &offset
    )
    store(out + SCALES_ROW * NR, scale)
    store(out + OFFSETS_ROW * NR, offset)
    if get_native_word_terms(quantizer.precision) == 4:
        pack_words(out, source, stride, k_count, mapping, &quantizer, scheme, 4)
    else:
        pack_words(out, source, stride, k_count, mapping, &quantizer, scheme, 2)


cdef void quantize_lanes(
    real* out, const real* source, intp stride, intp k_count, const Quantizer* quantizer
) noexcept nogil:
    """Fill LANES columns of a packed panel from `k_count` vectors that are `stride` apart."""
    if quantizer.scheme == SYMMETRIC:
        quantize_with_scheme(out, source, stride, k_count, quantizer[0], SYMMETRIC)
    elif quantizer.scheme == SMOOTHED:
        quantize_with_scheme(out, source, stride, k_count, quantizer[0], SMOOTHED)
    else:
        quantize_with_scheme(out, source, stride, k_count, quantizer[0], ASYMMETRIC)


cdef void quantize_transposed(
    real* out, const real* source, intp stride, intp count, intp panel_stride, intp k_count,
    const Quantizer* quantizer, real* workspace,
) noexcept nogil:
    """Fill LANES columns of a packed panel from `count` rows that are `stride` apart.

    Each row is stored in chunks of NR elements that start `panel_stride` apart.
    """
    cdef vec[LANES] v
    cdef const real* chunk
    cdef intp k
    cdef int i
    for k from 0 <= k < k_count by LANES:
        chunk = source + k // NR * panel_stride + k % NR
        if count >= LANES:
            transpose_square(workspace + k * LANES, LANES, chunk, stride)
            continue
        for i in range(LANES):
            v[i] = load(chunk + min(<intp>i, count - 1) * stride)
        transpose_square(workspace + k * LANES, LANES, <real*>v, LANES)
    quantize_lanes(out, workspace, LANES, k_count, quantizer)


cdef void quantize_row(
    real* out, const real* x, const real* smoothing_scales, intp k_count, Precision precision
) noexcept nogil:
    """Quantize one row, and store its scale, offset and words contiguously in `out`."""
    cdef Range value_range = Range(splat(0), splat(0), splat(0))
    cdef char* words = <char*>(out + HEADER_ROWS)
    cdef intp vector_end = k_count - k_count % LANES
    cdef intp k
    cdef vec last = splat(0)
    cdef vec scale, offset, v
    cdef bits q
    debug_assert(REAL_BYTES == 4)
    for k from 0 <= k < vector_end by LANES:
        extend_range(&value_range, load(x + k) * load(smoothing_scales + k))
    if vector_end < k_count:
        last = mask_vector(
            make_prefix_mask(k_count - vector_end),
            load(x + vector_end) * load(smoothing_scales + vector_end),
        )
        extend_range(&value_range, last)
    value_range.low = -reduce_max(-value_range.low)
    value_range.high = reduce_max(value_range.high)
    cdef AffineMap mapping = compute_affine_map(&value_range, SMOOTHED, precision, &scale, &offset)
    out[SCALES_ROW] = (
        NAN if is_any_lane_set(~compare_equal(scale, scale)) else extract_lane(scale, 0)
    )
    out[OFFSETS_ROW] = extract_lane(offset, 0)
    for k from 0 <= k < k_count by LANES:
        v = load(x + k) * load(smoothing_scales + k) if k < vector_end else last
        v = mul_add(v, mapping.factor, mapping.origin + splat(0.5))
        q = shift_right(as_bits(v), FRACTION_BITS)
        if get_native_word_terms(precision) == 4:
            store_int8(words + k, q)
        else:
            store_int16(words + 2 * k, q)


cdef void pack_quantized_weights(
    void* out, const void* integers, const void* scales, const Layer* layer, Precision precision
) noexcept nogil:
    """Pack the weights of a quantized layer. `integers` and `scales` are arrays of `real`."""
    cdef Quantizer quantizer = Quantizer(SYMMETRIC, precision, NULL, 0)
    cdef AffineMap mapping = AffineMap(splat(1), get_fixed_point_constant())
    cdef real* target
    cdef intp j
    for j from 0 <= j < layer.unit_count by LANES:
        target = get_packed_columns(
            <real*>out, j,
            get_packed_panel_size(layer.input_count, get_native_word_terms(precision)),
        )
        store(target + SCALES_ROW * NR, load(<const real*>scales + j))
        pack_words(
            target, <const real*>integers + j, layer.unit_count, layer.input_count, mapping,
            &quantizer, SYMMETRIC, get_native_word_terms(precision),
        )
