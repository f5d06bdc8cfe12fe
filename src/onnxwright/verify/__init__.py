"""Running, comparing, timing and bisecting models."""
