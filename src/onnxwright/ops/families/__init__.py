"""The operators, a module for each family: traits and spelling first, then shapes and axes, then NumPy kernels."""
