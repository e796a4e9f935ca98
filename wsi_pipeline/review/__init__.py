"""Worklist, gallery, Grad-CAM and report."""
