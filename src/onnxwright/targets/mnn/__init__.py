"""MNN, by way of its converter."""
