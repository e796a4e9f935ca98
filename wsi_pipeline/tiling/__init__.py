"""Tissue mask, tile grid and tile index."""
