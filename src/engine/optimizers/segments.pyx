# Updates that need the complete gradient of a segment or of the model: embeddings, SOAP and
# gradient clipping.
#
# A numeric embedding runs Adam on the increments between its rows, which couples neighboring rows.
# A category embedding updates only the rows that occur in the batch.
#
# Uses: blocks, category_embeddings, updates, soap.

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from job cimport *
from simd cimport *


cdef inline void center_rows(real* rows, intp count) noexcept nogil:
    cdef real[EMBEDDING_DIM] means
    cdef intp i
    cdef int c
    for c in range(EMBEDDING_DIM):
        means[c] = 0
    for i in range(count):
        for c in range(EMBEDDING_DIM):
            means[c] += rows[i * EMBEDDING_DIM + c]
    for c in range(EMBEDDING_DIM):
        means[c] /= count
    for i in range(count):
        for c in range(EMBEDDING_DIM):
            rows[i * EMBEDDING_DIM + c] -= means[c]


cdef inline void accumulate_rows(real* row, intp stride, intp count) noexcept nogil:
    """Replace `count` rows, `stride` apart, by their cumulative sums."""
    cdef real[EMBEDDING_DIM] sums
    cdef intp _i
    cdef int c
    for c in range(EMBEDDING_DIM):
        sums[c] = 0
    for _i in range(count):
        for c in range(EMBEDDING_DIM):
            sums[c] += row[c]
            row[c] = sums[c]
        row += stride


cdef inline Step get_embedding_step(const Job* job, const Step* base_step) noexcept nogil:
    cdef Step step = base_step[0]
    if has_second_moment(job.optimizer):
        step.learning_rate *= <real>job.optimizer.embedding_lr_scale
        step.decay_factor = <real>(
            1 - (1 - step.decay_factor) * job.optimizer.embedding_decay_scale
        )
    return step


cdef void update_numeric_embeddings(
    const Job* job, const Step* base_step, const Segment* segment, const real* gradient,
    real* workspace,
) noexcept nogil:
    """Apply Adam to the increments. The update is centered, since the bias models any shift."""
    cdef const Branch* branch = &job.model.branches[segment.branch_index]
    cdef const NumericEmbedding* embeddings = (
        job.model.numeric_embeddings + branch.first_numeric_embedding
    )
    cdef intp count = segment.stop - segment.start
    cdef intp i, j
    cdef real* table = <real*>job.model.parameters + segment.start
    cdef real* update = workspace + count + PADDING
    cdef real* rows = workspace
    cdef Step step = get_embedding_step(job, base_step)
    memcpy(workspace, gradient, count * sizeof(real))
    for j in range(branch.numeric_embedding_count):
        center_rows(rows, embeddings[j].row_count)
        accumulate_rows(
            rows + (embeddings[j].row_count - 1) * EMBEDDING_DIM, -EMBEDDING_DIM,
            embeddings[j].row_count,
        )
        memset(rows, 0, EMBEDDING_DIM * sizeof(real))  # the first row has no increment
        rows += embeddings[j].row_count * EMBEDDING_DIM
    compute_adam_update(job, &step, update, segment.start, workspace, count)
    rows = update
    for j in range(branch.numeric_embedding_count):
        accumulate_rows(rows, EMBEDDING_DIM, embeddings[j].row_count)
        center_rows(rows, embeddings[j].row_count)
        rows += embeddings[j].row_count * EMBEDDING_DIM
    for i in range(count):
        table[i] = table[i] * step.decay_factor + update[i]


cdef void update_row_if_nonzero(
    const Job* job, const Step* step, const CategoryEmbedding* embedding, intp row,
    const real* gradient,
) noexcept nogil:
    cdef intp first = row * embedding.width
    cdef intp c
    for c in range(embedding.width):
        if gradient[first + c] != 0:
            dispatch_update(
                job, step, embedding.start + first, gradient + first, embedding.width, True
            )
            return


cdef void scatter_sparse_gradient(
    const Job* job, const CategoryEmbedding* embedding, real* gradient, intp row_count
) noexcept nogil:
    """Sum the sparse entries into the dense `gradient`. Rows without an entry are undefined."""
    cdef const real* entries = get_sparse_grad_entries(job, embedding)
    cdef intp width = embedding.width
    cdef intp end = row_count * (1 + width)
    cdef intp i, c
    for i from 0 <= i < end by 1 + width:
        if entries[i] >= 0:
            memset(gradient + <intp>entries[i] * width, 0, width * sizeof(real))
    for i from 0 <= i < end by 1 + width:
        for c in range(width if entries[i] >= 0 else 0):
            gradient[<intp>entries[i] * width + c] += entries[i + 1 + c]


cdef void update_category_embedding(
    const Job* job, const Step* base_step, const CategoryEmbedding* embedding, real* gradient,
    intp row_count,
) noexcept nogil:
    cdef Step step = base_step[0] if embedding.is_bias else get_embedding_step(job, base_step)
    cdef const real* entries
    cdef intp width = embedding.width
    cdef intp i
    step.l1 = 0
    if job.task == UPDATE:
        for i in range(embedding.row_count):
            update_row_if_nonzero(job, &step, embedding, i, gradient)
        return
    entries = get_sparse_grad_entries(job, embedding)
    scatter_sparse_gradient(job, embedding, gradient, row_count)
    for i from 0 <= i < row_count * (1 + width) by 1 + width:
        if entries[i] >= 0:
            update_row_if_nonzero(job, &step, embedding, <intp>entries[i], gradient)
            memset(gradient + <intp>entries[i] * width, 0, width * sizeof(real))


cdef inline const CategoryEmbedding* get_category_embedding(
    const Model* model, const Segment* segment
) noexcept nogil:
    return &model.category_embeddings[
        model.branches[segment.branch_index].first_category_embedding + segment.layer_index
    ]


cdef inline double sum_squares(const real* x, intp count) noexcept nogil:
    """Return the sum of squares in float64, since an exploding gradient can overflow float32."""
    cdef double[MAX_LANES] totals
    cdef intp vector_end = count - count % MAX_LANES
    cdef intp i
    cdef int j
    memset(totals, 0, sizeof(totals))
    for i from 0 <= i < vector_end by MAX_LANES:
        for j in range(MAX_LANES):
            totals[j] += <double>x[i + j] * x[i + j]
    for i in range(vector_end, count):
        totals[0] += <double>x[i] * x[i]
    for j in range(1, MAX_LANES):
        totals[0] += totals[j]
    return totals[0]


cdef double rescale_segment(
    const Job* job, const Segment* segment, real* gradient, intp row_count, real factor
) noexcept nogil:
    """Multiply a segment's gradient by `factor`, and return the sum of its squares."""
    cdef const CategoryEmbedding* embedding
    cdef real* entry
    cdef double total = 0
    cdef intp _row, c
    if segment.kind != CATEGORY_TABLE or job.task == UPDATE:
        scale_array(gradient, factor, get_segment_size(segment))
        return sum_squares(gradient, get_segment_size(segment))
    embedding = get_category_embedding(job.model, segment)
    scatter_sparse_gradient(job, embedding, gradient, row_count)
    entry = get_sparse_grad_entries(job, embedding)
    for _row in range(row_count):
        for c in range(embedding.width if entry[0] >= 0 else 0):
            total += <double>entry[1 + c] * gradient[<intp>entry[0] * embedding.width + c]
            entry[1 + c] *= factor
        entry += 1 + embedding.width
    return total * factor * factor


cdef double rescale_gradient(
    const Job* job, real* gradient, intp row_count, real factor
) noexcept nogil:
    cdef const Segment* segment
    cdef double total = 0
    cdef intp i
    for i in range(job.model.segment_count):
        segment = &job.model.segments[i]
        if not is_frozen(job, segment):
            total += rescale_segment(job, segment, gradient + segment.start, row_count, factor)
    return sqrt(total)


cdef void clip_gradient(const Job* job, real* gradient, intp row_count) noexcept nogil:
    cdef double norm = rescale_gradient(job, gradient, row_count, 1)
    if norm > job.optimizer.max_norm:
        rescale_gradient(job, gradient, row_count, <real>(job.optimizer.max_norm / norm))


cdef inline bint should_update_by_segment(const Job* job) noexcept nogil:
    if job.task != TRAIN and job.task != UPDATE:
        return False
    if job.frozen or job.optimizer.max_norm:
        return True
    return job.optimizer.rule == RULE_SOAP or has_embeddings(job.model)


cdef void update_segment(
    const Job* job, const Step* step, const Segment* segment, real* gradient, intp row_count,
    real* workspace,
) noexcept nogil:
    cdef const Model* model = job.model
    cdef const Branch* branch = &model.branches[segment.branch_index]
    gradient += segment.start
    if is_frozen(job, segment):
        return
    if segment.kind == CATEGORY_TABLE:
        update_category_embedding(
            job, step, get_category_embedding(model, segment), gradient, row_count
        )
        return
    cdef const Layer* layer = get_first_layer(model, branch) + segment.layer_index
    if segment.kind == NUMERIC_TABLES and has_second_moment(job.optimizer):
        update_numeric_embeddings(job, step, segment, gradient, workspace)
    elif (
        segment.kind == NUMERIC_TABLES
        or job.optimizer.rule != RULE_SOAP
        or layer.segment.rotation_offset < 0
    ):
        update_parameters(job, step, segment, segment.start, gradient, segment.stop - segment.start)
    elif segment.kind == WEIGHTS:
        apply_soap_update(job, step, layer, gradient, workspace)


cdef intp get_update_workspace_size(const Job* job) noexcept nogil:
    """Return the number of workspace elements that `update_segment` needs for any segment."""
    cdef const Segment* segment
    cdef intp max_size = 0
    cdef intp unit_count, i
    for i in range(job.model.segment_count):
        segment = &job.model.segments[i]
        if segment.kind == NUMERIC_TABLES:
            max_size = max(max_size, 2 * get_segment_size(segment))
        elif segment.rotation_offset >= 0 and job.optimizer.rule == RULE_SOAP:
            unit_count = get_segment_size(segment + 1)
            max_size = max(
                max_size,
                get_soap_workspace_size(get_segment_size(segment) // unit_count + 1, unit_count),
            )
    return max_size + 4 * PADDING
