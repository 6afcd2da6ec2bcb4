# Prediction: the forward pass, the softmax if there is one, and the write to the output array.
#
# Uses: vectors, activations, blocks, encoder, outputs, operands, forward.

from job cimport *
from simd cimport *


cdef void normalize_outputs(Block block_copy, intp panel) noexcept nogil:
    cdef const Block* block = &block_copy
    cdef const Layer* layer = get_last_layer(block.job)
    cdef real* values = get_slot(block, panel, layer.output_slot)
    cdef intp lane_start
    for lane_start from 0 <= lane_start < get_panel_rows(block, panel) by LANES:
        normalize_logits(layer.activation, values + lane_start, layer.unit_count, block.width)


cdef void enforce_quantile_order(Block block_copy, intp panel) noexcept nogil:
    """Replace each output by the running maximum along `model.quantile_order`."""
    cdef const intp* quantile_order = block_copy.job.model.quantile_order
    cdef const Layer* layer = get_last_layer(block_copy.job)
    cdef real* values
    cdef intp width = block_copy.width
    cdef intp lane_start, j
    cdef vec running_max
    for lane_start from 0 <= lane_start < get_panel_rows(&block_copy, panel) by LANES:
        values = get_slot(&block_copy, panel, layer.output_slot) + lane_start
        running_max = load_rows(values + quantile_order[0] * width, width)
        for j in range(1, layer.unit_count):
            running_max = vec_max(running_max, load_rows(values + quantile_order[j] * width, width))
            store_rows(values + quantile_order[j] * width, running_max, width)


cdef inline void write_outputs(
    const Block* block, const Layer* _layer, Span panels, Span _unused, real* _workspace
) noexcept nogil:
    cdef const Job* job = block.job
    cdef intp index = get_last_layer(job).output_slot if job.depth else job.model.layer_slot_count
    cdef const Scaling* scaling = &job.model.output_scaling
    cdef intp panel
    if job.depth < job.model.depth or scaling.is_identity:
        scaling = NULL
    for panel in range(panels.start, panels.stop):
        if job.depth and is_softmax_activation(get_applied_activation(job, get_last_layer(job))):
            normalize_outputs(block[0], panel)
        if job.model.quantile_order and job.depth == job.model.depth:
            enforce_quantile_order(block[0], panel)
        write_panel(block, panel, index, get_result_width(job), scaling)


cdef void run_output_stage(
    const Block* block, const Layer* layer, Span panels, Span unused, real* workspace
) noexcept nogil:
    """Call `write_outputs`, which only `predict_row` needs to inline."""
    write_outputs(block, layer, panels, unused, workspace)


cdef inline void write_predictions(const Block* block) noexcept nogil:
    map_panels(run_output_stage, block, NULL, get_result_width(block.job))


cdef inline void predict_row(Job* job, real* memory) noexcept nogil:
    """Predict one dense row on one thread, where the overhead of a block would dominate.

    The fields of the block are constants here, and the compiler folds them as long as its address
    does not escape. Stages that are not inlined therefore take the block by value.
    """
    cdef const Layer* layer
    cdef real* workspace = get_workspace(job, 0)
    cdef Span row = Span(0, 1)
    cdef Block block
    cdef intp i
    block.job = job
    block.memory = memory
    block.random_key = 0
    block.first_row = 0
    block.row_count = 1
    block.width = 1
    block.panel_count = 1
    block.batch_first_row = 0
    block.stride = job.plan.panel_slot_count
    read_inputs(&block, NULL, row, row, workspace)
    for i in range(get_active_layer_count(job)):
        layer = get_scheduled_layer(job, i)
        if layer.packed_weights:
            quantize_inputs(&block, layer, row, row, workspace)
        run_forward_row_major(&block, layer, Span(0, layer.unit_count), row, workspace)
    write_outputs(&block, NULL, row, row, workspace)
