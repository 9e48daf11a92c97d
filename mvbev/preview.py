"""Edits a scene in the browser: its calibration, zones and lines."""

import argparse
import contextlib
import logging
from pathlib import Path

from mvbev.diagnostics import logger
from mvbev.errors import exit_with_message


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m mvbev.preview", description=__doc__)
    parser.add_argument("scene", type=Path, help="a scene.yaml, or a drone's video or frames")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write a read-only preview.html there, and exit"
    )
    args = parser.parse_args(argv)
    with exit_with_message():
        from mvbev.editor import page, server  # late, so that --help answers at once

        if args.out:
            print(page.write_preview(args.scene, args.out))
            return
        logger.setLevel(logging.ERROR)  # the page shows the diagnostics
        with server.EditorServer(args.scene) as editor, contextlib.suppress(KeyboardInterrupt):
            print(f"Open {editor.url} to edit {editor.scene_file.path}. Ctrl-C stops.", flush=True)
            editor.serve_forever()


if __name__ == "__main__":
    main()
