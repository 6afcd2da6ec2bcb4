# Embeddings of categorical columns. A category code selects one row of an embedding table, so the
# cost is independent of the number of categories. The row is either an input of the first layer or
# a category bias that is added to the outputs.
#
# Uses: blocks.

from libc.string cimport memset

from job cimport *
from simd cimport *


cdef inline intp get_columns_slot(const Model* model) noexcept nogil:
    """Return the first slot of the standardized columns: the layer inputs, if not encoded."""
    return model.layer_slot_count + (model.input_slot_count if model.is_encoded else 0)


cdef inline const real* get_category_codes(
    const Block* block, const CategoryEmbedding* embedding, intp panel
) noexcept nogil:
    return get_slot(block, panel, get_columns_slot(block.job.model) + embedding.column)


cdef inline intp get_embedding_row(const CategoryEmbedding* embedding, real code) noexcept nogil:
    """Return the table row for `code`, or -1 if the code is missing or unknown."""
    return <intp>code if 0 <= code < embedding.row_count and <intp>code == code else -1


cdef inline void add_embedding_rows(
    Block block_copy, const CategoryEmbedding* embedding, intp panel, Span components
) noexcept nogil:
    cdef const real* table = <const real*>block_copy.job.model.parameters + embedding.start
    cdef const real* codes = get_category_codes(&block_copy, embedding, panel)
    cdef real* out = get_slot(&block_copy, panel, embedding.slot)
    cdef intp i, row, c
    for i in range(get_padded_rows(&block_copy, panel)):
        row = get_embedding_row(embedding, codes[i])
        for c in range(components.start, components.stop if row >= 0 else 0):
            out[c * block_copy.width + i] += table[row * embedding.width + c]


cdef void embed_categories(Block block_copy, const Branch* branch, intp panel) noexcept nogil:
    cdef const CategoryEmbedding* embedding
    cdef real* out
    cdef intp j
    for j in range(branch.category_embedding_count):
        embedding = &block_copy.job.model.category_embeddings[branch.first_category_embedding + j]
        if not embedding.is_bias:
            out = get_slot(&block_copy, panel, embedding.slot)
            memset(out, 0, embedding.width * block_copy.width * sizeof(real))
            if needs_input_gradient(block_copy.job):
                memset(
                    get_activation_grads(&block_copy, out), 0,
                    embedding.width * block_copy.width * sizeof(real),
                )
            add_embedding_rows(block_copy, embedding, panel, Span(0, embedding.width))


cdef void add_category_biases(
    Block block_copy, const Layer* output, intp panel, Span units
) noexcept nogil:
    cdef const Model* model = block_copy.job.model
    cdef const Branch* branch = &model.branches[output.segment.branch_index]
    cdef intp j
    for j in range(
        branch.first_category_embedding,
        branch.first_category_embedding + branch.category_embedding_count,
    ):
        if model.category_embeddings[j].is_bias:
            add_embedding_rows(block_copy, &model.category_embeddings[j], panel, units)


cdef inline void add_category_embedding_gradient(
    real* gradient, intp stride, intp row_stride, const Block* block,
    const CategoryEmbedding* embedding,
) noexcept nogil:
    """Add the gradient of one embedding table, with parameters `stride` apart.

    A nonzero `row_stride` gives each row of the block a separate gradient.
    """
    cdef const real* deltas
    cdef real* target
    cdef intp panel, i, row, c
    for panel in range(block.panel_count):
        deltas = get_slot(block, panel, block.job.plan.deltas_slot + embedding.slot)
        for i in range(get_panel_rows(block, panel)):
            row = get_embedding_row(embedding, get_category_codes(block, embedding, panel)[i])
            if row >= 0:
                target = (
                    gradient
                    + row * embedding.width * stride
                    + (panel * block.width + i) * row_stride
                )
                for c in range(embedding.width):
                    target[c * stride] += deltas[c * block.width + i]


cdef inline real* get_sparse_grad_entries(
    const Job* job, const CategoryEmbedding* embedding
) noexcept nogil:
    """Return the table's sparse gradient: one entry (table row, deltas) per row of the batch."""
    return (
        <real*>(job.control.scratch + job.plan.sparse_grad_start)
        + embedding.sparse_grad_offset * job.data.batch_size
    )


cdef void record_sparse_grad_entries(
    const Block* block, const CategoryEmbedding* embedding
) noexcept nogil:
    cdef real* entry = get_sparse_grad_entries(block.job, embedding)
    cdef const real* deltas
    cdef intp panel, i, c
    entry += block.first_row % block.job.data.batch_size * (1 + embedding.width)
    for panel in range(block.panel_count):
        deltas = get_slot(block, panel, block.job.plan.deltas_slot + embedding.slot)
        for i in range(get_panel_rows(block, panel)):
            entry[0] = <real>get_embedding_row(
                embedding, get_category_codes(block, embedding, panel)[i]
            )
            for c in range(embedding.width):
                entry[1 + c] = deltas[c * block.width + i]
            entry += 1 + embedding.width


cdef void compute_category_embedding_gradients(
    const Block* block, const Branch* branch
) noexcept nogil:
    """Compute the gradient of each of a branch's embedding tables.

    Training records sparse entries, since clearing a dense gradient can cost more than a step.
    """
    cdef const CategoryEmbedding* embedding
    cdef intp j
    for j in range(branch.category_embedding_count):
        embedding = &block.job.model.category_embeddings[branch.first_category_embedding + j]
        if block.job.task == TRAIN:
            record_sparse_grad_entries(block, embedding)
            continue
        if not block.adds_to_gradient:
            memset(
                block.gradient + embedding.start, 0,
                embedding.row_count * embedding.width * sizeof(real),
            )
        add_category_embedding_gradient(block.gradient + embedding.start, 1, 0, block, embedding)
