"""File formats: video, images, tables, track files and calibration files."""
