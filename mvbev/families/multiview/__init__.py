"""The multi-view paper's network, and our compact variant of it."""
