"""Assembles detectors, trackers and refinement."""
