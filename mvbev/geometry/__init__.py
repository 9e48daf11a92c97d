"""Cameras, the ground grid, boxes and assignment: pure functions, no I/O."""
