"""A file of the detection cache: append-only records of arrays, each with a number."""

import array
import bisect
import contextlib
import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.numpy

from mvbev.diagnostics import report_diagnostic

FORMAT_VERSION = 2
CACHE_DIRECTORY_NAME = "detection_cache"
CHECKSUM, HEADER = struct.Struct("<I"), struct.Struct("<qQ")  # the number, and the payload's size

Arrays = dict[str, np.ndarray]


class CacheFile:
    """`key` is JSON with all that the records depend on. With no `directory`, nothing is stored.

    A record is a CRC-32, a header and a safetensors payload. The first damaged record ends the
    file. Memory holds 16 bytes per record.
    """

    def __init__(self, directory: Path | None, key: object) -> None:
        text = json.dumps([FORMAT_VERSION, key], sort_keys=True, default=_convert_to_json)
        self.path = directory and directory / hashlib.sha256(text.encode()).hexdigest()[:24]
        self._numbers, self._offsets = array.array("q"), array.array("q")
        self._damage_offset: int | None = None
        self._is_writable = True
        if not self.path:
            return
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            offset = 0
            while record := _read_record(file):
                self._index_record(record[0], offset)
                offset = file.tell()
            self._damage_offset = offset if offset < file.seek(0, 2) else None

    def load_record(self, number: int) -> Arrays | None:
        """Returns the latest record with `number`."""
        index = bisect.bisect_right(self._numbers, number) - 1
        if self.path and index >= 0 and self._numbers[index] == number:
            with contextlib.suppress(OSError), self.path.open("rb") as file:
                file.seek(self._offsets[index])
                if (record := _read_record(file)) and record[0] == number:
                    return safetensors.numpy.load(record[1])
        return None

    def append_record(self, number: int, arrays: Mapping[str, np.ndarray | None]) -> None:
        """Omits arrays that are None. A failed write is reported, and ends the writing."""
        if not (self.path and self._is_writable):
            return
        payload = safetensors.numpy.save(
            {name: np.asarray(x, order="C") for name, x in arrays.items() if x is not None}
        )
        content = HEADER.pack(number, len(payload)) + payload
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                if self._damage_offset is not None:
                    file.truncate(self._damage_offset)
                    self._damage_offset = None
                size = file.write(CHECKSUM.pack(zlib.crc32(content)) + content)
                file.flush()
                self._index_record(number, file.tell() - size)
        except OSError as error:
            self._is_writable = False
            report_diagnostic(
                "note",
                self.path.parent,
                f"the detection cache cannot be written ({error.strerror}), so another run will "
                "detect again.",
            )

    def _index_record(self, number: int, offset: int) -> None:
        index = bisect.bisect_right(self._numbers, number)
        self._numbers.insert(index, number)
        self._offsets.insert(index, offset)


def fingerprint_files(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Returns a key that changes with the files' content, and not with their directory."""
    return [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]


def _convert_to_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _read_record(file: BinaryIO) -> tuple[int, bytes] | None:
    """Returns the number and the payload, or None at the end of `file` or at damage."""
    checksum, header = file.read(CHECKSUM.size), file.read(HEADER.size)
    if len(header) < HEADER.size:
        return None
    (number, size), start = HEADER.unpack(header), file.tell()
    if size > file.seek(0, 2) - start:
        return None
    file.seek(start)
    payload = file.read(size)
    return (number, payload) if CHECKSUM.pack(zlib.crc32(header + payload)) == checksum else None
