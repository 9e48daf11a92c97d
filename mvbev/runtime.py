"""Process-wide settings for speed. A setting that the user has made is left unchanged."""

import contextlib
import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import Any

import jax

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # as in glibc's malloc.h
CACHE_BYTES = 2**30


def configure_process() -> None:
    """Sets glibc's allocator and JAX's compilation cache. Call it before JAX first runs."""
    sys.unraisablehook = _report_unraisable
    # Once JAX's threads have arenas, a change to the allocator is counterproductive.
    is_user_configured = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_user_configured and not _has_xla_threads():
        _retain_freed_memory()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache_directory / "mvbev" / "jax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _report_unraisable(unraisable: Any) -> None:
    """After a failed Orbax save, each pending write would print this error."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _has_xla_threads() -> bool:
    """JAX has no public way to ask whether a backend has started, without starting one."""
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has exited
            if b"XLA" in path.read_bytes():
                return True
    return False


def _retain_freed_memory() -> None:
    """glibc unmaps large freed arrays, and zeroing new pages takes a quarter of a CPU's step.

    The largest are still unmapped, because fragmentation can waste seven times an array's size.
    """
    max_retained_bytes = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 32, 2**30)
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(
        MMAP_THRESHOLD, max_retained_bytes
    ):  # without it, the other two are counterproductive
        mallopt(TRIM_THRESHOLD, 2**31 - 1)
        mallopt(ARENA_MAX, 1)
