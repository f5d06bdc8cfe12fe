"""The shape rule and axis behaviour of each operator, a module for each family."""
