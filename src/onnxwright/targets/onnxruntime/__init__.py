"""onnxruntime's CPU provider. docs/deployment.md has the conditions and measurements of its rules."""
