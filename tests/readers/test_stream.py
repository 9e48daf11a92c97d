"""Streams' secrets, clock and formats. tests/jobs/test_live.py has RTSP."""

import functools
import http.server
import itertools
import threading
import time

import numpy as np
import pytest

from mvbev import api
from mvbev.errors import InputError
from mvbev.readers.images import encode_image
from mvbev.readers.stream import Stream, StreamClock, redact_url
from tests.readers.recordings import make_image, read_index, write_video


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves its directory, and MJPEG at /camera."""

    def do_GET(self):
        self.server.paths.append(self.path)
        if not self.path.startswith("/camera"):
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.end_headers()
        for index in range(60):
            content = encode_image(make_image(index), ".jpg")
            header = (
                f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(content)}\r\n\r\n"
            )
            self.wfile.write(header.encode() + content + b"\r\n")
            time.sleep(0.01)


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # clients disconnect
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_mjpeg_over_http_has_arrival_times(server, monkeypatch):
    monkeypatch.setenv("MVBEV_TOKEN", "a&b")
    stream = Stream.open(f"{server.url}/camera?token=${{MVBEV_TOKEN}}")
    assert stream.size == (48, 32) and server.paths == ["/camera?token=a%26b"]
    start_s = time.monotonic()
    frames = list(itertools.islice(stream.receive_frames(), 50))
    assert list(map(read_index, frames)) == list(range(50))
    assert start_s < frames[0].time < frames[-1].time <= time.monotonic()


def test_only_a_scene_names_a_stream_and_only_its_own_variables(tmp_path, server, monkeypatch):
    write_video(tmp_path / "v.mkv")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{server.url}/camera.ts\n"
    for name in ("list.m3u8", "list.mp4"):
        (tmp_path / name).write_text(playlist)
    monkeypatch.setenv("OTHER_SECRET", "x")
    for url, message in {
        f"{server.url}/v.mkv": "is a recording",
        f"{server.url}/list.m3u8": "playlist",
        f"{server.url}/camera?${{OTHER_SECRET}}": "must start with MVBEV_",
        f"file://{tmp_path}/v.mkv": "must start with rtsp://",
        f"v4l2://{tmp_path}/video0": "No such file|no v4l2 cameras",
    }.items():
        with pytest.raises(InputError, match=message):
            Stream.open(url)
    for source, message in {
        tmp_path / "list.mp4": "not a video",
        server.url.replace("//", "//me:secret@"): r"http://\*\*\*@127.* must be calibrated",
    }.items():
        with pytest.raises(InputError, match=message):
            api.track(source, out=tmp_path / "out", gsd=0.1)
    assert not any(path.startswith("/camera") for path in server.paths)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:secret@camera/1",
        "rtsp://me:a@secret/b?secret@camera:554/1",
        "http://camera/video?user=me&key=secret",
        "http://camera/video?user=me@home&key=secret",
        "rtsp://camera/user=me&password=secret&channel=1",
    ],
)
def test_secrets_are_masked(url):
    assert "secret" not in redact_url(url)


def test_the_clock_removes_jitter_and_drops_a_backlog_up_to_a_keyframe():
    clock, rng = StreamClock(), np.random.default_rng(0)

    def receive(indices, get_delay_s):
        return [
            clock.accept_packet(i / 10, 50 + i / 10 + get_delay_s(i), i % 10 == 0) for i in indices
        ]

    assert all(receive(range(100), lambda _: rng.uniform(0.02, 0.1)))
    assert clock.offset_s == pytest.approx(50.02, abs=0.01)
    assert receive(range(100, 140), lambda i: max(12.5 - i / 10, 0)) == [False] * 20 + [True] * 20
    # A lasting delay, as after a jump of the camera's clock, costs one keyframe interval.
    assert receive(range(145, 165), lambda _: 7) == [False] * 5 + [True] * 15
    assert clock.offset_s == pytest.approx(57, abs=0.01)
