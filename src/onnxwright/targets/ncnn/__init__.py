"""ncnn, by way of the converter pnnx."""
