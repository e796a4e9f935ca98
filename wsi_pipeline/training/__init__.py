"""Samples, augmentation, losses and loops."""
