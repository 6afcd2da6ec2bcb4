"""Export of a network as C source or an ONNX graph, which run without fastmlp."""
