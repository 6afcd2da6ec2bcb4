"""Export a network as ONNX, and serve it with ONNX Runtime."""

import numpy as np
import onnxruntime
import pendulum

net = pendulum.train_network()
net.to_onnx("dynamics.onnx", feature_names=["angle", "angular velocity"])

session = onnxruntime.InferenceSession("dynamics.onnx")
(accelerations,) = session.run(None, {"X": pendulum.INITIAL_STATES.astype(np.float32)})
print(session.get_modelmeta().custom_metadata_map, accelerations[:, 0])
assert np.allclose(accelerations, net.predict(pendulum.INITIAL_STATES), atol=1e-4)
