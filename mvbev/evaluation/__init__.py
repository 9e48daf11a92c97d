"""Scores a model on a split, or tracks in files."""
