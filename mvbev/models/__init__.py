"""Layers, losses and device placement that the families share."""
