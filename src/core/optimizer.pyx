# The hyperparameters and state of SGD, Adam and SOAP, in the form that the engines read.
#
# Uses: codes, arrays, model, execution.

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t

from job cimport *


cdef extern from *:
    ctypedef unsigned long long uint128_t "unsigned __int128"


cdef void shuffle_rows(
    intp* shuffled_rows, const intp* row_indices, intp count, uint64_t seed
) noexcept nogil:
    """Permute the rows by inside-out Fisher-Yates, so that the result depends only on `seed`."""
    cdef intp i, j
    for i in range(count):
        j = <intp>((<uint128_t>hash_splitmix64(seed + i) * <uint64_t>(i + 1)) >> 64)
        shuffled_rows[i] = shuffled_rows[j]
        shuffled_rows[j] = row_indices[i] if row_indices else i


cdef UpdateRule parse_update_rule(str name, options) except *:
    if name == "adam":
        return RULE_ADAM
    if name == "soap":
        return RULE_SOAP
    if name != "sgd":
        raise ValueError(f"update_rule must be 'sgd', 'adam' or 'soap', got {name!r}")
    if not options.momentum:
        return RULE_SGD
    return RULE_NESTEROV if options.nesterov else RULE_MOMENTUM


@cython.final
@cython.auto_pickle(False)
cdef class CompiledOptimizer:
    """The hyperparameters of SGD, Adam or SOAP, bound to state arrays that the caller shares."""

    cdef Optimizer optimizer
    cdef intp batch_size
    cdef bint shuffles
    cdef cnp.ndarray schedule, counters, first_moment, second_moment, rotations

    def __cinit__(
        self, str update_rule, options, intp batch_size, cnp.ndarray schedule not None,
        uint64_t seed, cnp.ndarray counters not None, cnp.ndarray first_moment=None,
        cnp.ndarray second_moment=None, cnp.ndarray rotations=None,
    ):
        cdef Optimizer* optimizer = &self.optimizer
        tuning = options.tuning
        optimizer.rule = parse_update_rule(update_rule, options)
        # SOAP reduces to Adam if every layer exceeds MAX_ROTATION_DIM.
        if optimizer.rule == RULE_SOAP and rotations is None:
            optimizer.rule = RULE_ADAM
        check_vector(schedule, cnp.NPY_DOUBLE, max(len(schedule), 2), "schedule")
        check_vector(counters, cnp.NPY_DOUBLE, sizeof(Counters) // sizeof(double), "counters")
        self.schedule = schedule
        self.counters = counters
        self.first_moment = first_moment
        self.second_moment = second_moment
        self.rotations = rotations
        self.batch_size = max(batch_size, <intp>1)
        self.shuffles = options.shuffle
        optimizer.first_moment = get_data(first_moment)
        optimizer.second_moment = get_data(second_moment)
        optimizer.rotations = get_data(rotations)
        optimizer.deep_l1 = options.l1 * tuning.deep_l1_factor
        optimizer.l1_warmup = tuning.l1_warmup_fraction
        optimizer.embedding_lr_scale = tuning.embedding_rate
        optimizer.embedding_decay_scale = tuning.embedding_decay
        optimizer.counters = <Counters*>get_data(counters)
        optimizer.momentum = options.momentum if update_rule == "sgd" else options.beta1
        optimizer.beta2 = options.beta2
        optimizer.epsilon = options.epsilon
        optimizer.l1 = options.l1
        optimizer.l2 = options.l2
        optimizer.l2_per_batch = tuning.l2_per_batch
        optimizer.weight_decay = options.weight_decay
        optimizer.dropout = options.dropout
        optimizer.seed = seed
        optimizer.max_norm = options.max_gradient_norm or 0
        optimizer.rotates_outputs = tuning.two_sided_soap
        optimizer.precision = PRECISION_CODES[options.precision]
        optimizer.schedule = <const double*>get_data(schedule)
        optimizer.schedule_segments = schedule.shape[0] - 1

    def apply(
        self, CompiledModel model not None, cnp.ndarray gradient, double learning_rate,
        bytes frozen=b"",
    ):
        """Take one step along `gradient`, which is from `allocate_padded` and may be clipped."""
        cdef Job job
        self.check_state_shapes(model)
        model.check_parameter_vector(gradient, "gradient")
        init_job(&job, UPDATE, &model.model)
        job.optimizer = &self.optimizer
        job.gradient = get_data(gradient)
        job.data.row_count = self.batch_size
        job.frozen = model.get_segment_flags(frozen)
        self.optimizer.learning_rate = learning_rate
        self.optimizer.progress = 0
        execute_job(model.engine, &job, 0, NULL)

    cdef int check_state_shapes(self, CompiledModel model) except -1:
        if self.optimizer.rule == RULE_SOAP:
            type_number = get_float_type(model.is_double)
            check_vector(self.rotations, type_number, model.model.rotation_count, "rotations")
        if has_second_moment(&self.optimizer):
            model.check_parameter_vector(self.second_moment, "second_moment")
        if self.optimizer.rule != RULE_SGD:
            model.check_parameter_vector(self.first_moment, "first_moment")
        return 0

    cdef inline bint should_shuffle(self, intp row_count) noexcept:
        return self.shuffles and self.batch_size < row_count

    cdef void start_epoch(
        self, Job* job, double learning_rate, intp epoch, intp epochs, intp* shuffled_rows
    ) noexcept:
        cdef Optimizer* optimizer = &self.optimizer
        cdef Data* data = &job.data
        job.task = TRAIN
        job.optimizer = optimizer
        data.batch_size = min(self.batch_size, data.row_count)
        optimizer.learning_rate = learning_rate
        optimizer.progress = <double>epoch / epochs
        optimizer.epoch_progress = 1.0 / epochs
        if self.should_shuffle(data.row_count):
            shuffle_rows(
                shuffled_rows, data.row_indices, data.row_count,
                hash_splitmix64(~optimizer.seed + <uint64_t>optimizer.counters.epoch_count),
            )
            data.row_indices = shuffled_rows
        optimizer.counters.epoch_count += 1
