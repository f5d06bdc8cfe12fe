"""Rules for attention and rotary embeddings. Some save work at any opset, and others fuse them from opset 23 on."""
