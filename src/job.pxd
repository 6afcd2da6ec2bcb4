# The interface between the core, which binds to Python and is compiled once, and the engines,
# which are compiled per instruction set and dtype. A `void*` points to elements of the engine's
# dtype unless its comment says otherwise.

from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "Python.h":
    ctypedef signed long intp "Py_ssize_t"  # declared as NumPy declares npy_intp

cdef extern from "<assert.h>" nogil:
    void debug_assert "assert"(bint condition)  # checked only in sanitizer builds

cdef enum:
    # Parameters, solver state and scalings are followed by this many readable elements, so that a
    # vector load may extend past their end.
    PADDING = 16
    MAX_LANES = 16  # of any engine; each group of slots starts at a multiple of it
    CACHE_LINE_BYTES = 64
    MAX_SHARDS = 64
    PER_UNIT = -1  # the activation of a layer whose units have different activations
    EMBEDDING_DIM = 3  # of a numeric embedding
    MAX_INT16_TERMS = 512  # int16 products that are summed in one int32
    MAX_INT16_INPUT = 4096  # the largest magnitude of a quantized input or delta
    MAX_ROTATION_DIM = 301  # SOAP does not rotate a larger side (inputs plus bias, or units)


cdef inline intp ceil_div(intp count, intp size) noexcept nogil:
    return (count + size - 1) // size


cdef inline intp round_up(intp count, intp size) noexcept nogil:
    return ceil_div(count, size) * size


cdef inline uint64_t hash_splitmix64(uint64_t x) noexcept nogil:
    """Return the SplitMix64 output for counter `x`."""
    x *= 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


# The model

cdef enum Activation:
    IDENTITY
    SIGMOID
    TANH
    RELU
    LEAKY_RELU
    ELU
    SILU
    GELU
    SOFTPLUS
    SIN
    EXP
    SOFTMAX
    EXACT_GELU
    LOG_SOFTMAX
    LEAKY_RELU_CUSTOM  # uses the layer's `negative_slope`

cdef enum Precision:  # of the GEMM operands
    PRECISION_FULL
    PRECISION_INT16
    PRECISION_INT8

cdef enum SegmentKind:
    WEIGHTS
    BIASES
    NUMERIC_TABLES  # the tables of all numeric embeddings of a branch
    CATEGORY_TABLE  # the table of one category embedding

cdef struct Segment:  # a range of the parameters; a model's segments cover them in order
    SegmentKind kind
    intp start, stop
    intp branch_index
    intp layer_index  # of the layer or category embedding, within its branch
    intp rotation_offset  # of these weights' matrices in the SOAP state; -1 if not rotated

cdef struct Layer:
    intp input_count, unit_count
    const void* weights  # (input_count, unit_count), row-major
    const void* bias
    const void* packed_weights  # from `Engine.pack_weights`; NULL if the layer is not quantized
    intp packed_size
    const void* smoothing_scales  # multiply the inputs before they are quantized
    const Segment* segment  # of the weights; the next segment is the bias
    intp input_slot, output_slot  # the first slots of the inputs and of the outputs in a panel
    bint is_first, is_last  # in its branch
    bint adds_branches  # the other branches' outputs are added to the pre-activations
    bint adds_category_bias
    int activation
    double negative_slope
    const uint8_t* unit_activations  # used if `activation` is PER_UNIT

cdef struct Scaling:  # standardized = (raw - offset) * inverse_scale
    const double* offset
    const double* inverse_scale
    const double* scale
    bint is_identity, is_centered

cdef enum FeatureKind:  # these values are stored in model files
    CLIPPED = 0
    MISSING = 1
    RAMP = 2
    CATEGORY = 3
    LINEAR = 4

cdef struct Feature:  # one input of the first layer, computed from one column
    int kind, column
    double a, b

cdef struct NumericEmbedding:  # EMBEDDING_DIM inputs, interpolated between table rows
    int column, row_count

cdef struct CategoryEmbedding:  # a table with one row of `width` parameters per category
    intp column, row_count, width
    bint is_bias  # the row is added to the branch's outputs instead of being a layer input
    intp start  # index of the table among the parameters
    intp slot  # the first slot of the inputs or outputs that receive the row
    intp sparse_grad_offset  # the sum of the sparse entry sizes of the preceding tables

cdef struct DerivedTerm:  # derived column += coefficient * (column - origin), in float64
    int derived_index, column
    double coefficient, origin
    int64_t is_sine  # the sine of the term is added instead

cdef struct Branch:  # first-layer inputs: numeric embeddings, category embeddings, then features
    intp first_layer, depth
    intp first_feature, feature_count
    intp first_numeric_embedding, numeric_embedding_count, first_knot
    intp first_category_embedding, category_embedding_count
    intp embedded_input_count  # the inputs that precede the features
    intp embedding_start  # index of the numeric embedding tables among the parameters
    intp bins_slot  # two slots per numeric embedding: the bin index and the fraction within the bin

cdef struct Model:  # the output pre-activations are the sum over the branches
    intp depth  # of the first branch
    Layer* layers
    Branch* branches
    Segment* segments
    void* parameters
    intp layer_count, branch_count, segment_count, parameter_count, rotation_count
    intp column_count, derived_column_count
    Precision precision  # of the quantized layers
    const void* integer_kernels  # `Engine.integer_kernels`, which define the packed format
    Scaling input_scaling, output_scaling
    bint is_encoded  # otherwise the columns are the inputs of each first layer
    const Feature* features
    const NumericEmbedding* numeric_embeddings
    const void* knots  # one per row of the numeric embedding tables
    CategoryEmbedding* category_embeddings
    const DerivedTerm* terms
    intp feature_count, numeric_embedding_count, knot_count, category_embedding_count, term_count
    intp active_parameter_count  # the parameters that one row uses: one row of each category table
    intp sparse_grad_size  # elements in all sparse gradient entries of one training row
    const intp* quantile_order  # output indices whose values must not decrease; NULL if none
    intp layer_slot_count, input_slot_count, column_slot_count
    intp max_width


# The data

cdef enum DType:
    FLOAT32
    FLOAT64
    FLOAT16
    LONG_DOUBLE
    BOOL
    INT8
    INT16
    INT32
    INT64
    UINT8
    UINT16
    UINT32
    UINT64

cdef struct Table:
    const char* data  # NULL if the table is absent
    const char* end
    intp row_count, column_count
    intp row_stride, column_stride  # in bytes
    DType dtype
    int itemsize
    bint is_swapped, is_unaligned
    bint has_native_rows  # each row is a contiguous array of native float32 or float64
    # The CSR index arrays, with `data` as float64. They are NULL for a dense table.
    const intp* row_starts
    const intp* entry_columns

cdef struct Data:  # a selection of rows of the caller's tables
    Table inputs, targets, weights
    Table target_weights  # multiply the row's weight for each target; absent if all are 1
    Scaling weight_scaling, target_weight_scaling
    const intp* row_indices  # the table row at each position; NULL for 0, 1, 2, ...
    intp first_row, row_count, batch_size


# The job

cdef enum LossKind:
    SQUARED_ERROR
    ABSOLUTE_ERROR
    HUBER
    QUANTILE
    POISSON
    GAMMA
    TWEEDIE
    CROSS_ENTROPY
    CUSTOM_LOSS  # evaluated by `Control.call_loss`

cdef struct Loss:
    LossKind kind
    bint takes_labels  # the single target column holds class indices
    bint is_softmax  # the pre-activations are the logits of one softmax
    double huber_delta, smoothing, power
    const double* quantiles  # one per output

cdef struct Counters:  # the scalar part of a solver's state
    double step_count, epoch_count, beta1_power, beta2_power

cdef enum UpdateRule:
    RULE_SGD
    RULE_MOMENTUM
    RULE_NESTEROV
    RULE_ADAM
    RULE_SOAP

cdef struct Optimizer:
    UpdateRule rule
    void* first_moment  # used by every rule but RULE_SGD
    void* second_moment  # used by RULE_ADAM and RULE_SOAP
    void* rotations  # used by RULE_SOAP
    Counters* counters
    Precision precision
    double momentum, beta2, epsilon, l1, l2, weight_decay, dropout
    double deep_l1  # replaces `l1` after the first layer of each branch
    double l1_warmup  # the progress at which the L1 penalty reaches its full strength
    double embedding_lr_scale, embedding_decay_scale  # relative to the weights
    double max_norm  # of a batch's gradient; 0 disables clipping
    bint rotates_outputs
    bint l2_per_batch  # `l2` is divided by each batch's row count and included in the loss
    uint64_t seed
    # `learning_rate` is multiplied by `schedule`, which is piecewise linear in progress (0 to 1).
    double learning_rate
    const double* schedule
    intp schedule_segments
    double progress, epoch_progress

cdef enum Task:
    PREDICT  # out: (rows, units of layer `depth`)
    INPUT_JACOBIAN  # out: (rows, outputs, columns)
    RESIDUAL_JACOBIAN  # out: (parameters + 1, outputs, rows), with the residuals last
    LOSS  # the mean loss
    GRADIENT  # the mean loss and its gradient
    UPDATE  # one optimizer step along `gradient`
    TRAIN  # one epoch of fused GRADIENT and UPDATE steps
    BACKWARD  # backpropagates `output_gradient` into `gradient`; out: (rows, columns)
    DENSE_BACKWARD  # backpropagates the targets, as deltas, through one layer; out: (rows, inputs)

ctypedef void (*LoopBody)(void* context, intp index, int worker_index) noexcept nogil

cdef struct Result:
    void* out
    bint out_is_double
    double mean_loss
    intp trained_row_count
    bint has_non_finite

cdef struct Control:  # the threads, callbacks and scratch that the core provides to a job
    int thread_count  # threads that have a workspace
    int active_thread_count  # threads that are currently used
    # Called after each full training batch, and may change `active_thread_count`. May be NULL.
    void (*after_step)(Control*) noexcept nogil
    void* tuner  # the state of `after_step`
    # Returns the loss of the outputs in `Result.out`, and sets `output_gradient` or `is_stopped`.
    double (*call_loss)(void* job, intp first_row, intp row_count) noexcept nogil
    void* loss_context
    void (*parallel_for)(LoopBody, void* context, intp count, int thread_count) noexcept nogil
    # Called periodically on the calling thread, and may set `is_stopped`. May be NULL.
    void (*poll)(Control*) noexcept nogil
    double next_poll, deadline
    uint64_t* cancel_flag  # may be set by another thread; may be NULL
    intp work_since_poll
    bint is_stopped
    char* scratch  # aligned to a cache line

cdef struct Plan:  # the partitioning of a job and the layout of its scratch
    bint uses_sparse_gemm  # otherwise sparse rows are densified block by block
    bint caches_batch  # all blocks of a batch are kept from the forward to the backward pass
    Precision precision  # PRECISION_FULL if no layer is quantized
    int word_terms  # terms per packed word at that precision
    double row_major_cost  # of one row, relative to a row of a panel
    intp block_rows, max_row_major_rows, max_shards, panel_slot_count
    intp activation_grads_slot, deltas_slot, targets_slot, weights_slot, target_weights_slot
    intp quantized_slot
    intp worker_bytes, block_bytes, gradient_bytes, block_count
    intp sparse_grad_start, packed_weights_start  # byte offsets into the scratch

cdef struct Job:
    Task task
    const Model* model
    intp depth  # the number of layers to run; 0 returns the inputs of the first layer
    bint skips_activation  # of the last layer
    bint checks_inputs
    Data data
    Loss loss
    Optimizer* optimizer
    void* gradient  # the input of UPDATE, which may clip it; an output of the other tasks
    const double* output_gradient  # (batch rows, outputs), with respect to the unscaled outputs
    const uint8_t* frozen  # one flag per segment; NULL if no segment is frozen
    Result result
    Control control
    Plan plan


cdef inline bint needs_gradient(const Job* job) noexcept nogil:
    return job.task == GRADIENT or job.task >= TRAIN


cdef inline bint needs_input_gradient(const Job* job) noexcept nogil:
    return job.task == INPUT_JACOBIAN or job.task == BACKWARD


cdef inline bint is_frozen(const Job* job, const Segment* segment) noexcept nogil:
    return job.frozen != NULL and job.frozen[segment - job.model.segments]


cdef inline bint is_row_reduction(const Job* job) noexcept nogil:
    return job.task == LOSS or needs_gradient(job)


cdef inline bint is_jacobian(const Job* job) noexcept nogil:
    return job.task == INPUT_JACOBIAN or job.task == RESIDUAL_JACOBIAN


cdef inline bint has_second_moment(const Optimizer* optimizer) noexcept nogil:
    return optimizer.rule == RULE_ADAM or optimizer.rule == RULE_SOAP


cdef inline intp get_rotation_size(intp dim) noexcept nogil:
    """Return the number of SOAP state elements for a side of a layer with `dim` rows."""
    return round_up(3 * dim * dim + PADDING, MAX_LANES) if dim <= MAX_ROTATION_DIM else 0


cdef inline intp get_segment_size(const Segment* segment) noexcept nogil:
    return segment.stop - segment.start


cdef inline bint has_embeddings(const Model* model) noexcept nogil:
    return model.numeric_embedding_count + model.category_embedding_count > 0


cdef inline Layer* get_first_layer(const Model* model, const Branch* branch) noexcept nogil:
    return &model.layers[branch.first_layer]


cdef inline Layer* get_output_layer(const Model* model, const Branch* branch) noexcept nogil:
    return &model.layers[branch.first_layer + branch.depth - 1]


cdef inline intp get_result_width(const Job* job) noexcept nogil:
    cdef const Layer* layers = job.model.layers
    return layers[job.depth - 1].unit_count if job.depth else layers[0].input_count


cdef struct Statistics:  # one element per column; the moments are of the standardized values
    double* low
    double* high
    double* non_finite  # NaN if the column contains NaN or infinity
    double* total
    double* total_squares
    Scaling scaling
    double* row  # scratch for one row

cdef struct Engine:
    intp lane_count
    const void* integer_kernels  # an `IntegerKernels` table, which is opaque to the core
    intp (*make_plan)(Job*) noexcept nogil  # returns the required scratch bytes
    void (*run_job)(Job*) noexcept nogil
    void (*accumulate_statistics)(const Data*, Statistics*) noexcept nogil
    # Returns 0 if floating-point GEMM is faster, in which case the weights are not packed.
    intp (*get_packed_size)(const Model*, const Layer*, Precision) noexcept nogil
    void (*pack_weights)(
        const Model*, const Layer*, Precision, const void* integers, const void* scales, void* out
    ) noexcept nogil
    void (*activate_array)(int kind, const void* x, void* y, intp count) noexcept nogil
    void (*compute_sigmoid_derivative)(const void* y, void* out, intp count) noexcept nogil
