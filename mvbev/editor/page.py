"""The editor's page, and its read-only copy that needs no server."""

import hashlib
from importlib import resources
from pathlib import Path
from typing import Any

from mvbev.editor.draft import Draft, VideoCache
from mvbev.editor.items import read_items
from mvbev.editor.scene_file import SceneFile
from mvbev.errors import InputError
from mvbev.files import write_atomically
from mvbev.result_directory import stage_results
from mvbev.viz.pages import render_page

PAGE_NAME = "preview.html"


def render_editor_page(path: Path, snapshot: dict[str, Any] | None = None) -> bytes:
    """With a `snapshot` of the server's answers, the page is read-only."""
    directory = resources.files("mvbev.editor") / "static"
    return render_page(
        "editor/editor.html",
        file_name=path.name,
        storage_key=hashlib.sha256(bytes(path.resolve())).hexdigest(),
        snapshot=snapshot,
        read_asset=lambda name: (directory / name).read_text("utf-8"),
    )


def write_preview(path: Path, output_directory: Path) -> str:
    """Returns the text to print. For an invalid scene, writes what it can, and then raises."""
    scene_file = SceneFile(path)
    items = read_items(values := scene_file.read_values())
    draft = Draft(scene_file.path, values, items, VideoCache())
    lines = list(draft.errors.values())
    if draft.views:
        description = draft.describe()
        snapshot = {
            "items": [item.model_dump() for item in items],
            "description": description,
            "images": {x: draft.render_image(x, description["start_s"]) for x in draft.views},
        }
        with stage_results(output_directory, [PAGE_NAME]) as results:
            page = render_editor_page(scene_file.path, snapshot)
            write_atomically(results.directory / PAGE_NAME, page)
        lines += [
            f"{source.name}: leave-one-out floor error {source.floor_error_m:.2f} m"
            for source in draft.scene.sources
            if source.floor_error_m is not None
        ]
        lines.append(
            f"Open {results.directory / PAGE_NAME} in a browser. To edit, run without --out."
        )
    if draft.errors:
        raise InputError("\n".join(lines))
    return "\n".join(lines)
