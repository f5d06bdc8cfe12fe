"""Rewrites that look at a whole graph."""
