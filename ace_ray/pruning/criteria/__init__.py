"""Ways to rank a model's units."""
