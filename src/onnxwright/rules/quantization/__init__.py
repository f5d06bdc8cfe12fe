"""Stores weights as integers, and computes with them. docs/quantization.md is the manual.

Quantizing is choosing, then recording. `layers` finds what can be quantized, and `rounding` makes the choices that need
only the weights. `onnxwright.calibration` makes better ones from data. `conversion` then commits a record for each
layer, in the `forms` that the target runs best.
"""
