"""All that we know of each operator."""
