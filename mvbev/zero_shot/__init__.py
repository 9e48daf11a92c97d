"""Finds people with no training: a pretrained detector, and the fusion of its boxes."""
