"""Links detections into tracks, in NumPy."""
