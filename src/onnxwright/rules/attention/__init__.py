"""Attention and rotary embeddings: less work at any opset, and one node each from opset 23 on."""
