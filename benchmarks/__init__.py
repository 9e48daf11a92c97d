"""Measurements behind docs/results.md. Run each from the checkout: python -m benchmarks.NAME."""

import os

from mvbev.runtime import configure_process

# JAX would take most of a GPU's memory at once, and leave too little for PyTorch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
configure_process()
