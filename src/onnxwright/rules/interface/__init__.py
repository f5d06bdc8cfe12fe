"""Changes to a model's inputs and outputs, which the user asks for by name. Each commits its records, or raises."""
