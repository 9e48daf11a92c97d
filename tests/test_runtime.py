import os
import platform
import subprocess
import sys

import pytest

RETENTION_PROGRAM = """
from pathlib import Path
import numpy as np
from mvbev.runtime import configure_process

def get_resident_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])

configure_process()
for size in (2**26, 2**30 + 2**27):
    before = get_resident_bytes()
    np.ones(size, np.uint8)
    print(round((get_resident_bytes() - before) / size))
"""


IMPORT_PROGRAM = """
import logging, sys, jax
def get_settings():
    return jax.config.jax_compilation_cache_dir, sys.unraisablehook, list(logging.root.handlers)
settings = get_settings()
import mvbev.api
assert get_settings() == settings
"""

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="glibc only")


def test_the_allocator_is_unchanged_once_jax_has_run():
    program = "import jax; jax.numpy.ones(1).block_until_ready()" + RETENTION_PROGRAM
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"0", b"0"]


def test_a_freed_array_is_kept_for_reuse_unless_it_is_huge():
    assert subprocess.check_output([sys.executable, "-c", RETENTION_PROGRAM]).split() == [
        b"1",
        b"0",
    ]


@pytest.mark.slow
def test_importing_the_api_leaves_the_process_unchanged():
    program = RETENTION_PROGRAM.replace("configure_process()", IMPORT_PROGRAM)
    environment = {key: os.environ[key] for key in os.environ if not key.startswith("JAX_")}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert output.split() == [b"0", b"0"]
