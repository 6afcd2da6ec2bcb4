# Piecewise-linear embeddings of numeric columns. A value's embedding is interpolated between the
# two table rows whose knots enclose it.
#
# Uses: vectors, blocks.

from libc.string cimport memset

from job cimport *
from simd cimport *


cdef enum:
    MAX_LINEAR_SEARCH_KNOTS = 16 * LANES


cdef inline intp find_bin(const real* knots, intp interval_count, real z) noexcept nogil:
    """Return the index of the bin that contains `z`, by branchless binary search."""
    cdef intp first = 0
    cdef intp half
    while interval_count > 1:
        half = interval_count >> 1
        first += half if knots[first + half] <= z else 0
        interval_count -= half
    return first


cdef inline vec find_bins(const real* knots, intp interval_count, vec z) noexcept nogil:
    """Return the bin index of each lane of `z`, by a vectorized linear search."""
    cdef bits above_count = as_bits(splat(0))
    cdef intp i
    for i in range(1, interval_count):
        above_count -= compare_less(z, splat(knots[i]))  # a true lane equals -1
    return (
        splat(interval_count - 1)
        - (as_vec(above_count | as_bits(get_rounding_constant(0))) - get_rounding_constant(0))
    )


cdef inline void gather_table_rows(
    vec* out, const real* table, const real* row_indices, int stride, int count, intp width
) noexcept nogil:
    """Gather `count` elements from each lane's table row. Transposing beats a hardware gather."""
    cdef vec[LANES] v
    cdef int first, i
    if width == 1:
        for i in range(count):
            out[i] = splat(table[<intp>row_indices[0] * stride + i])
        return
    for first from 0 <= first < count by LANES:
        for i in range(LANES):
            v[i] = load(table + <intp>row_indices[i] * stride + first)
        transpose_vectors(v)
        for i in range(min(<int>LANES, count - first)):
            out[first + i] = v[i]


cdef inline void interpolate_embedding(
    real* out, real* bins, const real* z, const real* table, const real* knots, intp row_count,
    intp lane_count, intp width, intp grad_offset,
) noexcept nogil:
    """Embed one column. NaN is treated as 0, and values are clamped to the outer knots."""
    cdef real[NR] clamped
    cdef vec[2] bin_edges
    cdef vec[2 * EMBEDDING_DIM] values
    cdef vec value, bin_width, fraction, increment
    cdef intp i, row
    cdef int c
    for i from 0 <= i < lane_count by LANES:
        value = load_rows(z + i, width)
        value = clamp_vector(
            mask_vector(compare_equal(value, value), value), knots[0], knots[row_count - 1]
        )
        store(clamped + i, value)
        if width == 1:
            bins[0] = <real>find_bin(knots, row_count - 1, clamped[0])
        elif row_count > MAX_LINEAR_SEARCH_KNOTS:
            for row in range(i, i + LANES):
                bins[row] = <real>find_bin(knots, row_count - 1, clamped[row])
        else:
            store(bins + i, find_bins(knots, row_count - 1, value))
    for i from 0 <= i < lane_count by LANES:
        gather_table_rows(bin_edges, knots, bins + i, 1, 2, width)
        gather_table_rows(values, table, bins + i, EMBEDDING_DIM, 2 * EMBEDDING_DIM, width)
        value = load_rows(clamped + i, width)
        bin_width = bin_edges[1] - bin_edges[0]
        fraction = (value - bin_edges[0]) / bin_width
        store_rows(bins + width + i, fraction, width)
        for c in range(EMBEDDING_DIM):
            increment = values[EMBEDDING_DIM + c] - values[c]
            store_rows(out + c * width + i, values[c] + fraction * increment, width)
            if grad_offset:
                increment = mask_vector(
                    compare_equal(value, load_rows(z + i, width)), increment / bin_width
                )
                store_rows(out + grad_offset + c * width + i, increment, width)


cdef void embed_numeric_columns(
    const Block* block, const Branch* branch, intp panel, const real* columns
) noexcept nogil:
    cdef const Model* model = block.job.model
    cdef const NumericEmbedding* embedding = (
        model.numeric_embeddings + branch.first_numeric_embedding
    )
    cdef const real* table = <const real*>model.parameters + branch.embedding_start
    cdef const real* knots = <const real*>model.knots + branch.first_knot
    cdef const real* z
    cdef real* out = get_slot(block, panel, get_first_layer(model, branch).input_slot)
    cdef real* bins = get_slot(block, panel, branch.bins_slot)
    cdef intp width = block.width
    cdef intp lane_count = get_padded_rows(block, panel)
    cdef intp _i
    cdef intp grad_offset = (
        block.job.plan.activation_grads_slot * width * needs_input_gradient(block.job)
    )
    for _i in range(branch.numeric_embedding_count):
        z = columns + embedding.column * width
        if is_row_major(block):
            interpolate_embedding(
                out, bins, z, table, knots, embedding.row_count, 1, 1, grad_offset
            )
        elif grad_offset:
            interpolate_embedding(
                out, bins, z, table, knots, embedding.row_count, lane_count, NR, grad_offset
            )
        else:
            interpolate_embedding(
                out, bins, z, table, knots, embedding.row_count, lane_count, NR, 0
            )
        out += EMBEDDING_DIM * width
        bins += 2 * width
        table += embedding.row_count * EMBEDDING_DIM
        knots += embedding.row_count
        embedding += 1


cdef inline void add_numeric_embedding_gradient(
    real* gradient, intp stride, intp row_stride, const Block* block, const Branch* branch
) noexcept nogil:
    """Add the gradient of a branch's numeric embeddings, with parameters `stride` apart.

    A nonzero `row_stride` gives each row of the block a separate gradient.
    """
    cdef const Model* model = block.job.model
    cdef const NumericEmbedding* embedding = (
        model.numeric_embeddings + branch.first_numeric_embedding
    )
    cdef intp first = block.job.plan.deltas_slot + get_first_layer(model, branch).input_slot
    cdef intp width = block.width
    cdef intp panel, i, j
    cdef const real* deltas
    cdef const real* bins
    cdef real* target
    cdef real[2 * EMBEDDING_DIM] contributions
    cdef real fraction
    cdef int c
    for j in range(branch.numeric_embedding_count):
        for panel in range(block.panel_count):
            deltas = get_slot(block, panel, first + j * EMBEDDING_DIM)
            bins = get_slot(block, panel, branch.bins_slot + 2 * j)
            for i in range(get_panel_rows(block, panel)):
                target = gradient + <intp>bins[i] * EMBEDDING_DIM * stride
                target += (panel * width + i) * row_stride
                fraction = bins[width + i]
                # All loads precede the stores, so that both vectorize.
                for c in range(EMBEDDING_DIM):
                    contributions[EMBEDDING_DIM + c] = fraction * deltas[c * width + i]
                    contributions[c] = deltas[c * width + i] - contributions[EMBEDDING_DIM + c]
                for c in range(2 * EMBEDDING_DIM):
                    target[c * stride] += contributions[c]
        gradient += embedding.row_count * EMBEDDING_DIM * stride
        embedding += 1


cdef inline intp get_numeric_tables_size(const Model* model, const Branch* branch) noexcept nogil:
    """Return the size of the segment that follows the branch's last weights and biases."""
    return get_output_layer(model, branch).segment[2].stop - branch.embedding_start


cdef void compute_numeric_embedding_gradient(
    const Block* block, const Branch* branch
) noexcept nogil:
    cdef real* gradient = block.gradient + branch.embedding_start
    debug_assert(block.gradient != NULL)
    if not block.adds_to_gradient:
        memset(gradient, 0, get_numeric_tables_size(block.job.model, branch) * sizeof(real))
    add_numeric_embedding_gradient(gradient, 1, 0, block, branch)
