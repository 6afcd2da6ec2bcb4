# SOAP (Vyas and others, 2024): Adam in the eigenbasis of the covariance of a layer's gradient. The
# input side is always rotated, and the output side if `rotates_outputs` is set.
#
# Uses: vectors, microkernel, gemm, integer_format, blocks, updates.

from libc.math cimport sqrt
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from job cimport *
from simd cimport *


cdef enum:
    COVARIANCE_PERIOD_STEPS = 4
    MIN_BASIS_PERIOD_STEPS = 40  # at least n / 2 for a basis of size n, since an update costs n³
    MIN_QUANTIZED_DIM = 32  # smaller rotations are faster in floating point

cdef extern from *:
    double COVARIANCE_DECAY "0.95"
    double COVARIANCE_FLOOR "1e-6"  # fraction of the trace that is added to keep full rank
    # The covariance is unreliable in float32 outside [1 / MAX_TRACE, MAX_TRACE].
    double MAX_TRACE "1e30"

cdef struct Rotation:  # the state of one side of a layer: three `size` by `size` matrices
    intp size
    real* basis  # eigenvectors in columns
    real* inverse  # the transpose of `basis`
    real* covariance


cdef void multiply_transposed(
    real* c, const real* a, const real* b, intp m, intp n, intp k, Epilogue epilogue
) noexcept nogil:
    """Compute C (m, n) = Aᵀ B, with all matrices row-major."""
    cdef Gemm gemm = Gemm(
        m=m,
        n=n,
        k=k,
        a=a,
        a_stride=m,
        a_panel_stride=0,
        b=b,
        b_stride=n,
        b_panel_stride=NR,
        c=c,
        c_stride=n,
        c_panel_stride=NR,
        init=INIT_ZERO,
        bias=NULL,
        epilogue=epilogue,
        factor_offset=0,
    )
    run_gemm_column_major(&gemm)


cdef void apply_rotation(
    const Job* job, real* c, const real* a, const real* b, intp m, intp n, intp k,
    Epilogue epilogue, Precision precision, real* workspace,
) noexcept nogil:
    """Compute `multiply_transposed`, with integer GEMM if `precision` makes that faster."""
    cdef Quantizer quantizer = Quantizer(SYMMETRIC, precision, NULL, 0)
    cdef const IntegerKernels* kernels = get_integer_kernels(job.model)
    cdef int word_terms = get_word_terms(job.model, precision)
    cdef intp size = get_packed_panel_size(k, word_terms)
    cdef intp j
    cdef real* packed = workspace + get_packed_matrix_size(k, m, word_terms)
    if not is_integer_gemm_faster(job.model, precision) or min(m, n) < MIN_QUANTIZED_DIM:
        multiply_transposed(c, a, b, m, n, k, epilogue)
        return
    for j from 0 <= j < m by LANES:
        kernels.quantize_lanes(get_packed_columns(workspace, j, size), a + j, m, k, &quantizer)
    quantizer.scheme = ASYMMETRIC
    for j from 0 <= j < n by LANES:
        quantizer.dither = (
            <uint32_t>hash_splitmix64(
                hash_splitmix64(<uint64_t>job.optimizer.counters.step_count) + j
            )
            | 1
        )
        kernels.quantize_lanes(get_packed_columns(packed, j, size), b + j, n, k, &quantizer)
    cdef Gemm gemm = Gemm(
        m=m,
        n=n,
        k=count_words(k, word_terms),
        a=workspace,
        a_stride=0,
        a_panel_stride=size,
        b=packed,
        b_stride=0,
        b_panel_stride=size,
        c=c,
        c_stride=n,
        c_panel_stride=NR,
        init=INIT_ZERO,
        bias=NULL,
        epilogue=epilogue,
        factor_offset=0,
    )
    kernels.run_gemm(&gemm, precision)


cdef void transpose_matrix(
    real* target, const real* source, intp row_count, intp column_count
) noexcept nogil:
    cdef intp tiled_rows = row_count - row_count % LANES
    cdef intp tiled_columns = column_count - column_count % LANES
    cdef intp i, j
    for i from 0 <= i < tiled_rows by LANES:
        for j from 0 <= j < tiled_columns by LANES:
            transpose_square(
                target + j * row_count + i, row_count, source + i * column_count + j, column_count
            )
    for i in range(row_count):
        for j in range(tiled_columns if i < tiled_rows else 0, column_count):
            target[j * row_count + i] = source[i * column_count + j]


cdef inline real compute_dot(const real* a, const real* b, intp count) noexcept nogil:
    cdef vec total = splat(0)
    cdef intp i
    for i from 0 <= i < count by LANES:
        total += mask_vector(make_prefix_mask(count - i), load(a + i) * load(b + i))
    return <real>sum_lanes(total)


cdef inline void scale_array(real* x, real factor, intp count) noexcept nogil:
    cdef intp i
    for i in range(count):
        x[i] *= factor


cdef void orthonormalize_rows(
    real* rows, real* columns, intp size, real* projections
) noexcept nogil:
    """Orthonormalize `rows` by Gram-Schmidt, and write the transpose to `columns`.

    A row is orthogonalized a second time if the first pass halves its squared norm.
    """
    cdef real* row
    cdef real* residual = projections + round_up(size, LANES)
    cdef real* zeros = residual + round_up(size, LANES)
    cdef real old_squared_norm, squared_norm
    cdef intp i, j, _attempt
    memset(zeros, 0, round_up(size, LANES) * sizeof(real))
    for i in range(size):
        row = rows + i * size
        squared_norm = compute_dot(row, row, size)
        for _attempt in range(2 if i else 0):
            run_gemv(projections, zeros, row, columns, size, size, i)
            scale_array(projections, -1, i)
            run_gemv(residual, row, projections, rows, size, i, size)
            memcpy(row, residual, size * sizeof(real))
            old_squared_norm = squared_norm
            squared_norm = compute_dot(row, row, size)
            if 2 * squared_norm > old_squared_norm:
                break
        scale_array(row, <real>(1 / sqrt(squared_norm)) if squared_norm > 0 else <real>0, size)
        for j in range(size):
            columns[j * size + i] = row[j]


cdef void rotate_moments(
    real* moments, const real* change, intp n, intp other_dim, bint is_output_side, real* workspace
) noexcept nogil:
    """Transform `moments` by the basis `change`.

    GEMM reads whole vectors, so it works on a copy: another thread may own the adjacent elements.
    """
    cdef real* source = workspace + n * other_dim + PADDING
    if is_output_side:
        transpose_matrix(source, moments, other_dim, n)
        multiply_transposed(workspace, source, change, other_dim, n, n, EPILOGUE_STORE)
    else:
        memcpy(source, moments, n * other_dim * sizeof(real))
        multiply_transposed(workspace, change, source, n, other_dim, n, EPILOGUE_STORE)
    memcpy(moments, workspace, n * other_dim * sizeof(real))


cdef void update_basis(
    const Rotation* rotation, real* first_moment, real* second_moment, intp other_dim,
    bint is_output_side, real* workspace,
) noexcept nogil:
    """Run one step of orthogonal iteration, and rotate Adam's moments into the new basis."""
    cdef intp n = rotation.size
    cdef intp element_count = n * n
    cdef intp i, j, largest
    cdef real* change = workspace
    cdef real* basis = change + element_count
    cdef real* scratch = basis + element_count
    cdef double trace = 0
    for i in range(n):
        trace += rotation.covariance[i * n + i]
    if not 1 / MAX_TRACE < trace < MAX_TRACE:
        return
    multiply_transposed(basis, rotation.basis, rotation.covariance, n, n, n, EPILOGUE_STORE)
    for i in range(element_count):
        basis[i] = basis[i] * <real>(1 / trace) + <real>COVARIANCE_FLOOR * rotation.inverse[i]
    for i in range(n):
        scratch[i] = compute_dot(basis + i * n, rotation.inverse + i * n, n)
    for i in range(n):  # sort by decreasing eigenvalue
        largest = 0
        for j in range(n):
            largest = j if scratch[j] > scratch[largest] else largest
        memcpy(rotation.inverse + i * n, basis + largest * n, n * sizeof(real))
        scratch[largest] = -1
    orthonormalize_rows(rotation.inverse, basis, n, scratch)
    multiply_transposed(change, rotation.basis, basis, n, n, n, EPILOGUE_STORE)
    memcpy(rotation.basis, basis, element_count * sizeof(real))
    rotate_moments(first_moment, change, n, other_dim, is_output_side, scratch)
    for i in range(element_count):
        change[i] *= change[i]
    rotate_moments(second_moment, change, n, other_dim, is_output_side, scratch)


cdef void compute_adam_update(
    const Job* job, const Step* step, real* update, intp first, const real* gradient, intp count
) noexcept nogil:
    memset(update, 0, count * sizeof(real))
    update_range(job, step, update, first, gradient, count, RULE_ADAM, False)


cdef inline Rotation get_rotation(real* state, intp n) noexcept nogil:
    """Return the rotation stored at `state`, initialized to the identity if it is still zero."""
    cdef Rotation rotation = Rotation(n, state, state + n * n, state + 2 * n * n)
    cdef intp i = 0
    while i < n and rotation.inverse[i] == 0:
        i += 1
    if i == n:
        for i in range(n):
            rotation.basis[i * n + i] = rotation.inverse[i * n + i] = 1
    return rotation


cdef inline void add_covariance(const Rotation* rotation, const real* g, intp count) noexcept nogil:
    scale_array(rotation.covariance, <real>COVARIANCE_DECAY, rotation.size * rotation.size)
    multiply_transposed(
        rotation.covariance, g, g, rotation.size, rotation.size, count, EPILOGUE_ADD
    )


cdef inline bint is_update_due(uint64_t step_number, intp period) noexcept nogil:
    """Return whether `step_number` is a multiple of `period` or a small power of two.

    The extra early updates track the gradient while it changes fastest.
    """
    return (
        step_number % period == 0
        or (step_number <= 2 * COVARIANCE_PERIOD_STEPS and not step_number & (step_number - 1))
    )


cdef inline void rotate_gradient(
    const Job* job, real* out, const real* g, const real* left, const real* right, intp n,
    intp unit_count, Epilogue epilogue, Precision precision, real* workspace,
) noexcept nogil:
    """Compute leftᵀ G right. A NULL `right` is the identity."""
    cdef real* packing_workspace = workspace + round_up(n * unit_count + PADDING, LANES)
    if right:
        apply_rotation(
            job, workspace, g, left, unit_count, n, n, EPILOGUE_STORE, precision, packing_workspace
        )
        apply_rotation(
            job, out, workspace, right, n, unit_count, unit_count, epilogue, precision,
            packing_workspace,
        )
    else:
        apply_rotation(job, out, left, g, n, unit_count, n, epilogue, precision, packing_workspace)


cdef void apply_soap_update(
    const Job* job, const Step* shared, const Layer* layer, const real* gradient, real* workspace
) noexcept nogil:
    """Update one layer. The bias is the last row of both the weights and `gradient`."""
    cdef const Optimizer* optimizer = job.optimizer
    cdef intp n = layer.input_count + 1
    cdef intp unit_count = layer.unit_count
    cdef intp first = layer.segment.start
    cdef intp i
    cdef intp count = n * unit_count
    cdef intp weight_count = layer.input_count * unit_count
    cdef real* weights = <real*>job.model.parameters + first
    cdef real* first_moment = <real*>optimizer.first_moment + first
    cdef real* second_moment = <real*>optimizer.second_moment + first
    cdef real* state = <real*>optimizer.rotations + layer.segment.rotation_offset
    cdef Rotation left = get_rotation(state, n)
    cdef Rotation right = Rotation(0, NULL, NULL, NULL)
    cdef real* unrotated = workspace
    cdef real* rotated = unrotated + round_up(count + PADDING, LANES)
    cdef real* rotation_workspace = rotated + round_up(count + PADDING, LANES)
    cdef Precision precision = job.plan.precision
    cdef Step step = get_layer_step(shared, layer.segment)
    cdef uint64_t step_number = <uint64_t>optimizer.counters.step_count + 1
    cdef vec w
    if optimizer.rotates_outputs and 1 < unit_count <= MAX_ROTATION_DIM:
        right = get_rotation(state + get_rotation_size(n), unit_count)
    for i from 0 <= i < weight_count by LANES:
        w = load_partial(weights + i, weight_count - i)
        store(
            unrotated + i,
            add_penalty_gradients(load_partial(gradient + i, weight_count - i), w, &step),
        )
    memcpy(unrotated + weight_count, gradient + weight_count, unit_count * sizeof(real))
    if is_update_due(step_number, COVARIANCE_PERIOD_STEPS):
        transpose_matrix(rotated, unrotated, n, unit_count)
        add_covariance(&left, rotated, unit_count)
        if right.size:
            add_covariance(&right, unrotated, n)
    # int8 would lose the low-variance directions of the gradient, which the rotation amplifies.
    rotate_gradient(
        job, rotated, unrotated, left.basis, right.basis, n, unit_count, EPILOGUE_STORE,
        min(precision, PRECISION_INT16), rotation_workspace,
    )
    compute_adam_update(job, &step, unrotated, first, rotated, count)
    scale_array(weights, step.decay_factor, weight_count)
    rotate_gradient(
        job, weights, unrotated, left.inverse, right.inverse, n, unit_count, EPILOGUE_ADD,
        precision, rotation_workspace,
    )
    if is_update_due(step_number, max(<intp>MIN_BASIS_PERIOD_STEPS, n // 2)):
        update_basis(&left, first_moment, second_moment, unit_count, False, workspace)
    if (
        right.size
        and is_update_due(step_number, max(<intp>MIN_BASIS_PERIOD_STEPS, unit_count // 2))
    ):
        update_basis(&right, first_moment, second_moment, n, True, workspace)


cdef inline intp get_soap_workspace_size(intp n, intp unit_count) noexcept nogil:
    """Return the number of workspace elements that `apply_soap_update` needs for one layer."""
    cdef intp side = max(n, unit_count if unit_count <= MAX_ROTATION_DIM else 0)
    cdef intp packed_size = (
        get_packed_matrix_size(side, side, INT16_WORD_TERMS)
        + get_packed_matrix_size(side, max(n, unit_count), INT16_WORD_TERMS)
    )
    return 3 * (n * unit_count + 2 * PADDING) + max(2 * side * side + 3 * side, packed_size)
