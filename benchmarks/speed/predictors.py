"""Prediction with each library through its public interface, with the same parameters.

A factory returns None if its library does not support the workload.
"""

import logging
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.common.workloads import Workload
from benchmarks.speed.trainers import Predictor, create_sklearn_trainer, create_torch_model


def create_fastmlp_predictor(workload: Workload, precision: str = "full") -> Predictor:
    network = workload.create_network()
    return (network if precision == "full" else network.quantize(precision)).predict


def create_onnx_model(workload: Workload) -> Any:
    from onnx import helper, numpy_helper

    nodes = []
    initializers = []
    tensor_name = "x"
    activations = [workload.activation] * len(workload.hidden_layer_sizes)
    activations.append(workload.output_activation)
    layers = zip(*workload.generate_parameters(), activations, strict=True)
    for index, (W, b, activation) in enumerate(layers):
        initializers.append(numpy_helper.from_array(W, f"W{index}"))
        initializers.append(numpy_helper.from_array(b, f"b{index}"))
        nodes.append(
            helper.make_node("Gemm", [tensor_name, f"W{index}", f"b{index}"], [f"z{index}"])
        )
        if activation != "identity":
            nodes.append(helper.make_node(activation.capitalize(), [f"z{index}"], [f"a{index}"]))
        tensor_name = nodes[-1].output[0]
    tensor_type = helper.np_dtype_to_tensor_dtype(np.dtype(workload.dtype))
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("x", tensor_type, [None, workload.input_count])],
        [helper.make_tensor_value_info(tensor_name, tensor_type, [None, workload.output_count])],
        initializers,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def create_onnxruntime_predictor(workload: Workload, use_int8: bool = False) -> Predictor | None:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    if use_int8 and workload.dtype != "float32":
        return None
    model = create_onnx_model(workload)
    output_names = [model.graph.output[0].name]
    serialized_model = model.SerializeToString()
    if use_int8:
        logging.disable()  # quantize_dynamic logs a warning that recommends shape inference.
        with tempfile.NamedTemporaryFile() as file:
            quantize_dynamic(model, file.name)
            serialized_model = file.read()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(serialized_model, options)
    return lambda X: session.run(output_names, {"x": X})[0]


def create_openvino_predictor(workload: Workload, config: dict[str, str]) -> Predictor | None:
    """Return a predictor that compiles once per input shape, and copies no input or output."""
    import openvino

    if workload.dtype != "float32":
        return None
    core = openvino.Core()
    config = config | {"INFERENCE_NUM_THREADS": str(len(os.sched_getaffinity(0)))}

    @cache
    def get_request(shape: tuple[int, ...]) -> Any:
        model = core.read_model(create_onnx_model(workload).SerializeToString())
        model.reshape(list(shape))
        return core.compile_model(model, "CPU", config).create_infer_request()

    return lambda X: get_request(X.shape).infer(X, share_inputs=True, share_outputs=True)[0]


def create_mlpfile_model(workload: Workload) -> Any:
    import mlpfile
    import mlpfile.torch

    with tempfile.NamedTemporaryFile() as file:
        mlpfile.torch.write(create_torch_model(workload), file.name)
        return mlpfile.Model.load(file.name)


def create_mlpfile_predictor(workload: Workload) -> Predictor | None:
    """Return a single-row predictor. mlpfile has no softmax, so a classifier returns logits."""
    if (workload.activation, workload.dtype) != ("relu", "float32"):
        return None
    return create_mlpfile_model(workload).forward


PREDICTOR_FACTORIES: dict[str, Callable[[Workload], Predictor | None]] = {
    "fastmlp": create_fastmlp_predictor,
    "fastmlp int16": partial(create_fastmlp_predictor, precision="int16"),
    "fastmlp int8": partial(create_fastmlp_predictor, precision="int8"),
    "NumPy": lambda workload: workload.create_numpy_mlp().predict,
    "scikit-learn": lambda workload: create_sklearn_trainer(workload).predict,
    "ONNX Runtime": create_onnxruntime_predictor,
    "ONNX Runtime int8": partial(create_onnxruntime_predictor, use_int8=True),
    "OpenVINO": partial(create_openvino_predictor, config={"INFERENCE_PRECISION_HINT": "f32"}),
    "OpenVINO default": partial(create_openvino_predictor, config={}),
    "mlpfile": create_mlpfile_predictor,
}
