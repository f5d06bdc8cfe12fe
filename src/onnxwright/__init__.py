"""Build, analyse and optimize ONNX graphs."""
