"""Sweeps. Each file's `get_sweep` yields its runs."""
