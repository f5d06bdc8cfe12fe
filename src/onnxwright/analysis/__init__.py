"""Questions about a graph. Nothing here makes a node or changes the model."""
