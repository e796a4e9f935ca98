"""Batched inference and the merge across tiles."""
