"""Tracks many objects from above, in JAX and Flax."""

from pathlib import Path

# In a checkout, the subpackages `configs` and `tfds_builders` are beside this directory.
# setup.py installs them inside it.
if not Path(__file__).with_name("configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))
