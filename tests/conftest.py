import os
import signal
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """Keeps prepared datasets out of the user's home, and compiles each program once.

    TFDS and JAX read these on import. Workers and commands inherit them.
    """
    if not hasattr(config, "workerinput"):
        directory = tempfile.TemporaryDirectory()
        config.add_cleanup(directory.cleanup)
        os.environ["TFDS_DATA_DIR"] = f"{directory.name}/tfds"
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{directory.name}/jax")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # most programs run once

    # A shell starts a background job with SIGINT ignored, and tests raise it.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    from mvbev.runtime import configure_process  # imports JAX, so after the variables

    configure_process()  # before a test starts JAX


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that no worker is idle at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_learning.py", "test_main.py"))


@pytest.fixture(scope="module")
def optimize_compilation():
    """For modules that train for hundreds of updates."""
    import jax

    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MVBEV_DATA"):
        pytest.skip("set MVBEV_DATA to the directory that holds the datasets")
    return Path(os.environ["MVBEV_DATA"])
