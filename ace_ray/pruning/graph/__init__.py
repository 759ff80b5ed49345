"""Which units of a model belong together, and how to cut them out."""
