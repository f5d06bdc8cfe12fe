"""tract, from its Python package or as a Rust crate."""
