"""OpenVINO, with its CPU plugin."""
