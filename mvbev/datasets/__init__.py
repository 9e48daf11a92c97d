"""The benchmark datasets as downloaded, and the rendered scenes."""
