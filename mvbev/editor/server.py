"""The editor's web server. It listens on the loopback address, and its URL holds a token."""

import contextlib
import errno
import http.server
import secrets
import urllib.parse
import zlib
from pathlib import Path
from typing import Any, Literal

import pydantic
import pydantic_core

from mvbev.editor import quantities
from mvbev.editor.draft import Draft, VideoCache, format_message
from mvbev.editor.items import Item, Point, apply_changes, find_changes
from mvbev.editor.page import render_editor_page
from mvbev.editor.scene_file import SceneFile
from mvbev.errors import InputError

MAX_REQUEST_BYTES = 20_000_000
FIRST_PORT, PORT_COUNT = 20_000, 10_000


class Request(pydantic.BaseModel, allow_inf_nan=False):
    action: Literal["load", "merge", "save", "describe", "locate", "image", "parse"]
    base: list[Item] = []
    items: list[Item] = []
    view: str = ""
    pixel: Point = (0, 0)
    time_s: float = 0
    quantity: Literal["length", "position", "pixel", "coordinates"] = "length"
    text: str = ""


class EditorServer(http.server.ThreadingHTTPServer):
    def __init__(self, path: Path) -> None:
        self.scene_file, self.token = SceneFile(path), secrets.token_urlsafe(24)
        self._videos = VideoCache()
        # A browser keeps unsaved work by port, so a scene gets the same port in every run.
        port = FIRST_PORT + zlib.crc32(bytes(self.scene_file.path.resolve())) % PORT_COUNT
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
            super().__init__(("127.0.0.1", 0), _RequestHandler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"

    def answer_request(self, request: Request) -> Any:
        if request.action == "load":  # footage may have been added or repaired
            self._videos = VideoCache()
        if request.action in ("load", "merge"):
            return self.scene_file.merge_changes(request.base, request.items)
        if request.action == "save":
            return self.scene_file.save(request.base, request.items)
        path, changes = self.scene_file.path, find_changes(request.base, request.items)
        values = apply_changes(self.scene_file.read_values(), changes)
        draft = Draft(path, values, request.items, self._videos)
        if request.action == "describe":
            return draft.describe() | {
                "has_changes": bool(changes) or not path.exists(),
                "plan_images": draft.list_plan_images(),
            }
        if request.action == "locate":
            return draft.locate_pixel(request.view, request.pixel)
        if request.action == "image":
            return draft.render_image(request.view, request.time_s)
        return quantities.parse_quantity(
            request.quantity, request.text, draft.scene.metres_per_unit
        )


class _RequestHandler(http.server.BaseHTTPRequestHandler):
    server: EditorServer

    def do_GET(self) -> None:
        if self._authorize_request():
            self._send_response(200, "text/html", render_editor_page(self.server.scene_file.path))

    def do_POST(self) -> None:
        if not self._authorize_request():
            return
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) < MAX_REQUEST_BYTES:
                raise ValueError
            request = Request.model_validate_json(self.rfile.read(length))
        except ValueError:
            self._send_response(400, "text/plain", b"The request is invalid, or over 20 MB.")
            return
        try:
            answer = {"result": self.server.answer_request(request)}
        except (InputError, OSError) as error:
            answer = {"error": format_message(str(error), Path())}
        self._send_response(200, "application/json", pydantic_core.to_json(answer))

    def _authorize_request(self) -> bool:
        """The check of `Host` refuses a site whose name resolves to the loopback address."""
        host = self.headers.get("Host", "").partition(":")[0]
        token = urllib.parse.urlsplit(self.path).path.strip("/").encode()
        if host in ("127.0.0.1", "localhost") and secrets.compare_digest(
            token, self.server.token.encode()
        ):
            return True
        self._send_response(403, "text/plain", b"Open the address that mvbev.preview printed.")
        return False

    def _send_response(self, status: int, media_type: str, content: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the page was closed or reloaded
            self.send_response(status)
            self.send_header("Content-Type", f"{media_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Frame-Options", "DENY")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, as each line would hold the token."""
