"""Repairing a pruned model by least squares."""
