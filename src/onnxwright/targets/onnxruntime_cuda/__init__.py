"""The CUDA provider of onnxruntime."""
