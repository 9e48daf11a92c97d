"""File system access: listing, text decoding, atomic writes, and a lock against other writers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import filelock

from mvbev.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
LOCK_FILE_NAME = ".lock"
MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    return "".join(read_text_blocks(path, MAX_TEXT_BYTES))


def read_text_blocks(path: Path, block_size: int) -> Iterator[str]:
    """Yields at least one block of whole lines, of about `block_size` bytes unless it is UTF-16."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path, or restore the file.")
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a text file. Split it.")
    with path.open("rb") as file:
        while True:
            block = file.read(min(block_size, size)) + file.readline()
            block += file.read() if b"\0" in block else b""
            matches = charset_normalizer.from_bytes(block, cp_isolation=ENCODINGS, threshold=1)
            # Prefer valid UTF-8, although the library may rank its cp1252 decoding higher.
            best = min(matches, key=lambda x: x.encoding != "utf_8" or "\0" in str(x), default=None)
            if best is None:
                raise InputError(f"{path} is not text. Save it as plain text in UTF-8.")
            yield str(best).replace("\r\n", "\n").replace("\r", "\n")
            if not file.peek(1):
                return


def list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Returns the non-hidden files with one of `suffixes`, compared case-insensitively."""
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    )


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is complete. An `OSError` names `path`."""
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """After an interruption, `path` has either `content` or its previous content."""
    with open_atomically(path) as file:
        file.write(content)


@contextlib.contextmanager
def acquire_lock(directory: Path) -> Iterator[None]:
    """Raises `InputError` if `directory` is locked. The lock is released when its process exits.

    A missing directory is created, and removed again if it stays empty.
    """
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is writing to {directory}. Wait, or choose another directory."
        ) from None
    with lock:
        try:
            yield
        finally:
            if created_directories and [path.name for path in directory.iterdir()] == [
                LOCK_FILE_NAME
            ]:
                (directory / LOCK_FILE_NAME).unlink()
                with contextlib.suppress(OSError):  # a parent may no longer be empty
                    for path in created_directories:
                        path.rmdir()
