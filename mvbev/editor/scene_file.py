"""The scene file that is being edited: merges the page's edits into it, and saves it."""

import os
import shutil
import threading
import uuid
from pathlib import Path
from typing import Any

from mvbev.editor.items import (
    Entries,
    Item,
    apply_changes,
    find_changes,
    make_entries,
    read_items,
)
from mvbev.errors import InputError
from mvbev.files import open_atomically
from mvbev.readers.yaml_edits import update_yaml
from mvbev.readers.yaml_files import parse_yaml, read_small_text


class SceneFile:
    """The page holds `base`, the items as last read or saved, and `items`, its edited copy.

    The file is read again for every request, because another program may change it.
    """

    def __init__(self, path: Path) -> None:
        """`path` is a scene file, or a drone's footage, whose scene is NAME.yaml beside it."""
        if not path.exists():
            raise InputError(f"{path}: no such file. Check the path.")
        self.path, self._initial_text, self._lock = path, "", threading.Lock()
        if path.suffix.lower() not in (".yaml", ".yml"):
            path = Path(os.path.normpath(path.absolute()))  # `.` has no name
            self.path = path.with_name(f"{path.name if path.is_dir() else path.stem}.yaml")
            self._initial_text = update_yaml("", {"source": path.name})

    def read_values(self) -> dict[str, Any]:
        return self._parse_text(self._read_text())

    def merge_changes(self, base: list[Item], items: list[Item]) -> dict[str, Any]:
        """Returns the page's new `base` and `items`, after any changes on disk.

        `conflicts` names the entries that both sides have changed. `items` then has the file's
        version of those, and `page_items` has the page's.
        """
        return _merge_changes(self.read_values(), base, items)

    def save(self, base: list[Item], items: list[Item]) -> dict[str, Any]:
        """Like `merge_changes`, and writes the result unless there are conflicts."""
        with self._lock:
            original = self._read_bytes()
            values = self._parse_text(text := self._read_text())
            if (merged := _merge_changes(values, base, items))["conflicts"]:
                return merged
            # Renaming is a step of its own, so that a shape that also moved keeps its comment.
            names = {item.id: item.name for item in items}
            renamed = [x.model_copy(update={"name": names.get(x.id, x.name)}) for x in base]
            steps = [items] if merged["is_file_changed"] else [renamed, items]
            for step in steps:
                text = update_yaml(text, apply_changes(values, find_changes(base, step)), self.path)
            self._write_text(text, original)
        saved = [item for item in merged["items"] if item.is_finished or item in merged["base"]]
        return merged | {"base": saved}

    def _read_bytes(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    def _read_text(self) -> str:
        is_new = self._initial_text and not self.path.exists()
        return self._initial_text if is_new else read_small_text(self.path)

    def _parse_text(self, text: str) -> dict[str, Any]:
        if not isinstance(values := parse_yaml(text, self.path), dict):
            raise InputError(f"{self.path}: a scene must be lines of `name: value`.")
        return values

    def _write_text(self, text: str, original: bytes | None) -> None:
        """Keeps the file's line endings, its permissions, and any symbolic link to it."""
        if original is not None and not os.access(self.path, os.W_OK):
            raise InputError(f"{self.path} is read-only. Make it writable, and save again.")
        with open_atomically(self.path.resolve()) as file:
            if original is not None:
                shutil.copymode(self.path, file.name)
            file.write(text.replace("\n", "\r\n" if b"\r" in (original or b"") else "\n").encode())
            file.flush()
            os.fsync(file.fileno())
            if self._read_bytes() != original:
                raise InputError(f"{self.path} changed while it was being saved. Save again.")


def _merge_changes(values: dict[str, Any], base: list[Item], items: list[Item]) -> dict[str, Any]:
    file_items = read_items(values)
    old, current = make_entries(base), make_entries(file_items)
    cameras, file_cameras = ([x.id for x in y if x.kind == "cameras"] for y in (base, file_items))
    if base and old == current and cameras == file_cameras:
        return {"base": base, "items": items, "conflicts": [], "is_file_changed": False}
    changes = find_changes(base, items)
    conflicts = [x for x in changes if current.get(x) not in (old.get(x), changes[x])]
    unfinished = [  # with new ids, as the file's items are numbered again
        item.model_copy(update={"id": str(uuid.uuid4())})
        for item in items
        if not item.is_finished and item not in base
    ]

    def merge_items(entries: Entries) -> list[Item]:
        return read_items(apply_changes(values, entries)) + unfinished

    return {
        "base": file_items,
        "items": merge_items({x: changes[x] for x in changes if x not in conflicts}),
        "page_items": merge_items(changes),
        "conflicts": [" / ".join(keys) for keys in conflicts],
        "is_file_changed": True,
    }
