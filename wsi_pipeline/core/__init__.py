"""Boxes, classes, errors and settings that every stage shares."""
