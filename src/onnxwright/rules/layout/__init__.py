"""Chooses the order of axes that leaves the least to transpose. docs/layout.md explains the method."""
