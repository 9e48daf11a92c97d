"""A user's site: its file, timeline, calibration and checks."""
