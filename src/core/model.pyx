# Conversion of an `Architecture` to the `Model` struct that the engines read.
#
# Uses: codes, dispatch, arrays.

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint8_t

from job cimport *

import numpy as np


cdef enum:
    MAX_CATEGORIES = 1 << 24  # float32 represents every code below this exactly


cdef inline Layer* append_layer(Model* model, const Segment* weights, intp input_count) noexcept:
    """Add the layer for the `weights` segment to its branch, and assign its output slots."""
    cdef Layer* layer = &model.layers[model.layer_count]
    cdef Branch* branch = &model.branches[weights.branch_index]
    layer.segment = weights
    layer.input_count = input_count
    layer.unit_count = (weights.stop - weights.start) // input_count
    layer.is_first = not branch.depth
    layer.is_last = True
    layer.output_slot = model.layer_slot_count
    # One extra slot holds the bias input, and the count is padded to whole vectors.
    model.layer_slot_count += round_up(layer.unit_count + 1, MAX_LANES)
    if layer.is_first:
        branch.first_layer = model.layer_count
        model.branch_count += 1
    else:
        layer.input_slot = (layer - 1).output_slot
        (layer - 1).is_last = False
    model.max_width = max(model.max_width, input_count + 1, layer.unit_count)
    branch.depth += 1
    model.layer_count += 1
    return layer


cdef void assign_input_slots(Model* model) noexcept:
    """Assign the slots after the layers': each branch's inputs, the columns, then the bins."""
    cdef intp column_count = model.column_count + model.derived_column_count
    cdef intp branch_index
    cdef Layer* layer
    model.depth = model.branches[0].depth
    model.max_width = max(model.max_width, column_count)
    if model.term_count:  # the Jacobian stores a raw row after its column sums
        model.max_width = max(model.max_width, column_count + model.column_count)
    model.layers[model.depth - 1].adds_branches = model.branch_count > 1
    for branch_index in range(model.branch_count):
        layer = get_first_layer(model, &model.branches[branch_index])
        layer.input_slot = model.layer_slot_count + model.input_slot_count
        model.input_slot_count += round_up(layer.input_count + 1, MAX_LANES)
    model.column_slot_count = round_up(column_count, MAX_LANES) if model.is_encoded else 0
    for branch_index in range(model.branch_count):
        model.branches[branch_index].bins_slot = (
            model.layer_slot_count + model.input_slot_count + model.column_slot_count
        )
        model.column_slot_count += round_up(
            2 * model.branches[branch_index].numeric_embedding_count, MAX_LANES
        )


cdef void assign_category_slots(Model* model) noexcept:
    cdef const Branch* branch
    cdef CategoryEmbedding* embedding
    cdef intp slot, branch_index, j
    model.active_parameter_count = model.parameter_count
    for branch_index in range(model.branch_count):
        branch = &model.branches[branch_index]
        slot = (
            get_first_layer(model, branch).input_slot
            + EMBEDDING_DIM * branch.numeric_embedding_count
        )
        for j in range(branch.category_embedding_count):
            embedding = &model.category_embeddings[branch.first_category_embedding + j]
            embedding.sparse_grad_offset = model.sparse_grad_size
            model.sparse_grad_size = model.sparse_grad_size + 1 + embedding.width
            model.active_parameter_count -= (embedding.row_count - 1) * embedding.width
            if embedding.is_bias:
                embedding.slot = get_output_layer(model, branch).output_slot
                get_output_layer(model, branch).adds_category_bias = True
            else:
                embedding.slot = slot
                slot += embedding.width


cdef object init_scaling(Scaling* scaling, object source, intp count):
    """Fill `scaling` and return the array that it points into. A None `source` is the identity."""
    cdef intp length = count + PADDING
    cdef intp i
    cdef intp[2] shape = [3, length]
    cdef cnp.ndarray storage = cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, False)
    cdef double* offset = <double*>get_data(storage)
    cdef double* scale = offset + length
    cdef double* inverse_scale = scale + length
    if source is not None:
        storage[0, :count] = source.offset
        storage[1, :count] = source.spread
    scaling[0] = Scaling(offset, inverse_scale, scale, True, False)
    for i in range(count):
        if source is None:
            scale[i] = 1
        inverse_scale[i] = 1 / scale[i]
        scaling.is_centered |= offset[i] != 0
        scaling.is_identity &= offset[i] == 0 and scale[i] == 1
    return storage


@cython.final
@cython.auto_pickle(False)
cdef class CompiledModel:
    """An `Architecture` bound to a flat parameter vector, which is shared with the caller."""

    cdef Model model
    cdef const Engine* engine
    cdef bint is_double
    cdef readonly cnp.ndarray parameters
    cdef readonly object quantization
    cdef list storage

    def __cinit__(self, architecture, cnp.ndarray parameters not None, quantization=None):
        """Bind `architecture` to `parameters`, which must come from `allocate_padded`."""
        cdef Model* model = &self.model
        self.parameters = parameters
        self.storage = []
        self.is_double = cnp.PyArray_ITEMSIZE(parameters) == sizeof(double)
        self.engine = get_engine(self.is_double)
        model.integer_kernels = self.engine.integer_kernels
        model.parameters = get_data(parameters)
        model.column_count = architecture.column_count
        self.init_segments(architecture.segments, len(architecture.branches))
        self.check_parameter_vector(parameters, "parameters")
        self.init_terms(architecture.term_records)
        self.init_inputs(architecture.branches)
        assign_input_slots(model)
        assign_category_slots(model)
        self.init_activations(architecture.branches)
        self.init_quantile_order(architecture.quantile_order)
        self.storage += [
            init_scaling(&model.input_scaling, architecture.input_scaling, model.column_count),
            init_scaling(
                &model.output_scaling, architecture.output_scaling, self.get_output_count()
            ),
        ]
        self.quantization = quantization
        if quantization is not None:
            self.pack_layers(PRECISION_CODES[quantization.precision], quantization.layers)

    def __dealloc__(self):
        PyMem_Free(self.model.layers)
        PyMem_Free(self.model.branches)
        PyMem_Free(self.model.segments)
        PyMem_Free(self.model.category_embeddings)

    @property
    def rotation_count(self):
        """The number of state elements that SOAP needs in addition to Adam's moments."""
        return self.model.rotation_count

    cdef inline intp get_output_count(self) noexcept:
        return get_output_layer(&self.model, self.model.branches).unit_count

    cdef int check_parameter_vector(self, cnp.ndarray vector, str name) except -1:
        return check_vector(
            vector, get_float_type(self.is_double), self.model.parameter_count, name
        )

    cdef const uint8_t* get_segment_flags(self, bytes flags) except? NULL:
        if flags and len(flags) != self.model.segment_count:
            raise ValueError(
                f"frozen must have {self.model.segment_count} flags, one per segment, got "
                f"{len(flags)}"
            )
        return <const uint8_t*>flags if flags else NULL

    cdef const void* concatenate_records(self, list parts, intp itemsize, intp* count) except? NULL:
        """Concatenate the record arrays `parts`, with padding, and keep the result alive."""
        if not parts:
            return NULL
        cdef cnp.ndarray joined = np.concatenate([*parts, np.zeros(PADDING, parts[0].dtype)])
        if joined.ndim != 1 or cnp.PyArray_ITEMSIZE(joined) != itemsize:
            raise ValueError(
                f"encoder records must be 1-D with itemsize {itemsize}, got dtype {joined.dtype}"
            )
        self.storage.append(joined)
        count[0] = len(joined) - PADDING
        return get_data(joined)

    cdef int init_segments(self, tuple segments, intp branch_count) except -1:
        cdef Model* model = &self.model
        cdef intp itemsize = cnp.PyArray_ITEMSIZE(self.parameters)
        cdef Segment* segment
        cdef Layer* layer = NULL
        model.layers = <Layer*>PyMem_Calloc(len(segments), sizeof(Layer))
        model.branches = <Branch*>PyMem_Calloc(branch_count, sizeof(Branch))
        model.segments = <Segment*>PyMem_Calloc(len(segments), sizeof(Segment))
        model.category_embeddings = <CategoryEmbedding*>PyMem_Calloc(
            len(segments), sizeof(CategoryEmbedding)
        )
        if not (model.layers and model.branches and model.segments and model.category_embeddings):
            raise MemoryError()
        for spec, branch, start, stop in segments:
            shape = spec.shape
            segment = &model.segments[model.segment_count]
            segment[0] = Segment(SEGMENT_CODES[spec.kind], start, stop, branch, spec.index, -1)
            if not (model.parameter_count == start < stop and 0 <= branch < branch_count):
                raise ValueError(
                    f"the next segment must be non-empty, start at {model.parameter_count} and "
                    f"have a branch below {branch_count}, got [{start}, {stop}) in branch {branch}"
                )
            if segment.kind == WEIGHTS:
                layer = append_layer(model, segment, shape[0])
                layer.weights = <char*>model.parameters + segment.start * itemsize
                if layer.input_count < MAX_ROTATION_DIM:
                    segment.rotation_offset = model.rotation_count
                    model.rotation_count += get_rotation_size(layer.input_count + 1)
                    model.rotation_count += get_rotation_size(layer.unit_count)
            elif segment.kind == NUMERIC_TABLES:
                model.branches[segment.branch_index].embedding_start = segment.start
            elif segment.kind == CATEGORY_TABLE:
                model.category_embeddings[model.category_embedding_count] = CategoryEmbedding(
                    0, shape[0], shape[1], False, segment.start, 0, 0
                )
                model.category_embedding_count += 1
            elif layer and segment.stop - segment.start == layer.unit_count:
                layer.bias = <char*>model.parameters + segment.start * itemsize
            else:
                raise ValueError(
                    f"bias segment [{start}, {stop}) must follow weights with as many units"
                )
            model.segment_count += 1
            model.parameter_count = segment.stop
        return 0

    cdef int init_activations(self, tuple branches) except -1:
        cdef const Branch* branch
        cdef Layer* layer
        cdef bytes codes
        cdef intp branch_index, i
        for branch_index in range(self.model.branch_count):
            branch = &self.model.branches[branch_index]
            activations = branches[branch_index].activations
            if len(activations) != branch.depth:
                raise ValueError(
                    f"branch {branch_index} must have {branch.depth} activations, got "
                    f"{len(activations)}"
                )
            if get_output_layer(&self.model, branch).unit_count != self.get_output_count():
                raise ValueError(
                    f"branch {branch_index} must have {self.get_output_count()} outputs, "
                    f"got {get_output_layer(&self.model, branch).unit_count}"
                )
            for i in range(branch.depth):
                layer = get_first_layer(&self.model, branch) + i
                names = activations[i]
                if branch_index and layer.is_last and names != "identity":
                    raise ValueError(
                        f"the output activation of branch {branch_index} must be 'identity', got "
                        f"{names!r}"
                    )
                if isinstance(names, str):
                    init_activation(layer, names)
                    continue
                codes = bytes([ACTIVATION_CODES[name] for name in names])
                if len(codes) != layer.unit_count:
                    raise ValueError(
                        f"layer {i} must have {layer.unit_count} unit activations, got {len(codes)}"
                    )
                layer.activation = PER_UNIT
                layer.unit_activations = codes
                self.storage.append(codes)
        return 0

    cdef int init_terms(self, object terms) except -1:
        cdef Model* model = &self.model
        cdef intp i
        if terms is not None:
            model.terms = <const DerivedTerm*>self.concatenate_records(
                [terms], sizeof(DerivedTerm), &model.term_count
            )
        for i in range(model.term_count):
            check_index(model.terms[i].column, model.column_count, "terms.column")
            check_index(model.terms[i].derived_index, model.term_count, "terms.derived")
            model.derived_column_count = max(
                model.derived_column_count, <intp>model.terms[i].derived_index + 1
            )
        return 0

    cdef int init_inputs(self, tuple branches) except -1:
        cdef Model* model = &self.model
        cdef intp feature_count = 0
        cdef intp numeric_count = 0
        cdef intp knot_count = 0
        cdef intp category_count = 0
        cdef intp input_count, branch_index
        cdef Branch* branch
        model.is_encoded = branches[0].encoder is not None
        for branch_index in range(model.branch_count):
            branch = &model.branches[branch_index]
            encoder = branches[branch_index].encoder
            if (encoder is not None) != model.is_encoded:
                raise ValueError(
                    f"branch {branch_index} must have an encoder if and only if branch 0 has one"
                )
            branch.first_feature = feature_count
            branch.first_numeric_embedding = numeric_count
            branch.first_knot = knot_count
            if encoder is not None:
                numeric = encoder.numeric_embedding
                branch.feature_count = len(encoder.features.records)
                branch.numeric_embedding_count = len(numeric.records)
            if branch.numeric_embedding_count:
                knot_count += check_knots(
                    numeric.records, numeric.knots.astype(self.parameters.dtype)
                )
            branch.first_category_embedding = category_count
            branch.embedded_input_count = EMBEDDING_DIM * branch.numeric_embedding_count
            if encoder is not None:
                self.init_category_embeddings(
                    branch, encoder.category_embedding.records.tolist()
                )
            feature_count += branch.feature_count
            numeric_count += branch.numeric_embedding_count
            category_count += branch.category_embedding_count
            input_count = branch.feature_count + branch.embedded_input_count
            if not model.is_encoded:
                input_count = (
                    0 if input_count or category_count or model.term_count else model.column_count
                )
            if input_count != get_first_layer(model, branch).input_count:
                raise ValueError(
                    f"the first layer of branch {branch_index} must have {input_count} inputs, one "
                    f"per column or feature, got {get_first_layer(model, branch).input_count}"
                )
        if model.is_encoded:
            self.store_encoder_records(branches)
        return 0

    cdef int init_category_embeddings(self, Branch* branch, list records) except -1:
        cdef CategoryEmbedding* embedding = (
            self.model.category_embeddings + branch.first_category_embedding
        )
        for column, category_count, embedding_dim in records:
            check_index(column, self.model.column_count, "category_embedding.column")
            check_index(category_count - 1, MAX_CATEGORIES, "the largest category code")
            embedding.column = column
            embedding.is_bias = not embedding_dim
            branch.embedded_input_count += embedding_dim
            branch.category_embedding_count += 1
            embedding += 1
        return 0

    cdef int store_encoder_records(self, tuple branches) except -1:
        cdef Model* model = &self.model
        cdef intp column_count = model.column_count + model.derived_column_count
        cdef intp i
        encoders = [branch.encoder for branch in branches]
        embedded = [
            encoder.numeric_embedding for encoder in encoders
            if len(encoder.numeric_embedding.records)
        ]
        model.features = <const Feature*>self.concatenate_records(
            [encoder.features.records for encoder in encoders], sizeof(Feature),
            &model.feature_count,
        )
        model.numeric_embeddings = <const NumericEmbedding*>self.concatenate_records(
            [numeric.records for numeric in embedded], sizeof(NumericEmbedding),
            &model.numeric_embedding_count,
        )
        model.knots = self.concatenate_records(
            [numeric.knots.astype(self.parameters.dtype) for numeric in embedded],
            cnp.PyArray_ITEMSIZE(self.parameters), &model.knot_count,
        )
        for i in range(model.feature_count):
            check_index(model.features[i].column, column_count, "features.column")
            check_index(model.features[i].kind, len(FEATURE_CODES), "features.kind")
        for i in range(model.numeric_embedding_count):
            check_index(
                model.numeric_embeddings[i].column, column_count, "numeric_embedding.column"
            )
        return 0

    cdef int pack_layers(self, Precision precision, dict layers) except -1:
        """Pack `layers`, which maps a layer index to its integers, scales and smoothing scales."""
        cdef Layer* layer
        cdef intp size
        for index, arrays in layers.items():
            check_index(index, self.model.layer_count, "the index of a quantized layer")
            layer = &self.model.layers[<intp>index]
            integers, scales, smoothing_scales = [
                copy_padded(a.astype(np.float32).ravel()) for a in arrays
            ]
            sizes = len(integers), len(scales), len(smoothing_scales)
            expected = layer.input_count * layer.unit_count, layer.unit_count, layer.input_count
            if self.is_double or sizes != expected:
                raise ValueError(
                    f"quantized layer {index} must be float32 with array sizes {expected}, "
                    f"got {self.parameters.dtype} with sizes {sizes}"
                )
            size = self.engine.get_packed_size(&self.model, layer, precision)
            if size:
                packed = allocate_padded(size, self.parameters.dtype)
                self.engine.pack_weights(
                    &self.model, layer, precision, get_data(integers), get_data(scales),
                    get_data(packed),
                )
                layer.packed_weights = get_data(packed)
                layer.smoothing_scales = get_data(smoothing_scales)
                layer.packed_size = size
                self.model.precision = precision
                self.storage += [packed, smoothing_scales]
        return 0

    cdef int init_quantile_order(self, tuple quantile_order) except -1:
        cdef intp count
        if quantile_order:
            if sorted(quantile_order) != list(range(self.get_output_count())):
                raise ValueError(f"quantile_order must list each output once, got {quantile_order}")
            order = [np.array(quantile_order, np.intp)]
            self.model.quantile_order = <const intp*>self.concatenate_records(
                order, sizeof(intp), &count
            )
        return 0


cdef inline int check_index(intp index, intp count, str name) except -1:
    if not 0 <= index < count:
        raise ValueError(f"{name} must be from 0 to {count - 1}, got {index}")
    return 0


cdef intp check_knots(records, knots) except -1:
    """Check the `knots` of the numeric embeddings in `records`, and return their count."""
    knot_counts = records["knot_count"].astype(np.intp)
    if np.any(knot_counts < 2) or knot_counts.sum() != len(knots):
        raise ValueError(
            f"each knot_count must be at least 2 and they must sum to {len(knots)}, got "
            f"{knot_counts}"
        )
    if (
        not np.all(np.isfinite(knots))
        or np.any(np.delete(np.diff(knots, append=np.inf), knot_counts.cumsum() - 1) <= 0)
    ):
        raise ValueError("the knots of each numeric embedding must be finite and increasing")
    return len(knots)
