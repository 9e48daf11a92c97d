"""Estimates and checks calibrations and clock offsets from the boxes of walking people."""
