"""Faster ways to compute the same training step."""
