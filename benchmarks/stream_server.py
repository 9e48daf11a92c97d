"""MediaMTX on the loopback address, and a publisher that plays video files to it in real time."""

import contextlib
import itertools
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import av
import numpy as np
import yaml

USER, PASSWORD = "viewer", "s3cret@pass"


def write_stream_video(path: Path, images: Iterable[np.ndarray], fps: int) -> None:
    """Encodes as a camera does: no B-frames, and a keyframe each second."""
    with av.open(path, "w") as video:
        options = {"crf": "18", "preset": "veryfast", "bf": "0", "g": str(fps)}
        stream = video.add_stream("libx264", fps, options)
        for index, image in enumerate(images):
            if not index:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        video.mux(stream.encode())


class StreamServer:
    """Plays `paths` in a loop, as rtsp://USER:PASSWORD@address/0, /1 and so on."""

    def __init__(self, paths: Sequence[Path], directory: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        config = dict.fromkeys(["rtmp", "hls", "webrtc", "srt", "api", "metrics"], False)
        config |= {"rtspAddress": self.address, "rtspTransports": ["tcp"], "logLevel": "error"}
        config["authInternalUsers"] = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        self._config_path = directory / "mediamtx.yml"
        self._config_path.write_text(yaml.safe_dump(config | {"paths": {"all_others": {}}}))
        self.offline_indices: set[int] = set()  # of cameras that are disconnected
        self.stalled_indices: set[int] = set()  # of those that are connected, and send nothing
        self.send_times: list[float] = []  # Unix times, by frame index
        self._paths, self._stop_event = paths, threading.Event()
        self._thread = threading.Thread(target=self._publish_frames)

    def __enter__(self) -> Self:
        self.start_process()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self.stop_process()
        self._thread.join()

    def start_process(self) -> None:
        self._process = subprocess.Popen(
            ["mediamtx", self._config_path], cwd=self._config_path.parent
        )

    def stop_process(self) -> None:
        self._process.kill()
        self._process.wait()

    def _publish_frames(self) -> None:
        inputs = [av.open(path) for path in self._paths]
        packets = [[(bytes(x), x.is_keyframe) for x in v.demux(video=0) if x.size] for v in inputs]
        interval = 1 / inputs[0].streams.video[0].guessed_rate
        outputs: dict[int, av.container.OutputContainer] = {}
        start_s = time.monotonic()
        for index in itertools.count():
            if self._stop_event.wait(start_s + index * interval - time.monotonic()):
                break
            self.send_times.append(time.time())
            for camera, video in enumerate(inputs):
                content, is_keyframe = packets[camera][index % len(packets[camera])]
                with contextlib.suppress(av.FFmpegError):
                    if camera in self.offline_indices:
                        outputs.pop(camera).close() if camera in outputs else None
                    elif camera not in self.stalled_indices and (is_keyframe or camera in outputs):
                        # Removed until the packet is sent, so that an error reconnects.
                        output = outputs.pop(camera, None) or self._connect(camera, video)
                        packet = av.Packet(content)
                        packet.stream, packet.time_base = output.streams[0], interval
                        packet.pts = packet.dts = index
                        packet.is_keyframe = is_keyframe
                        output.mux(packet)
                        outputs[camera] = output

    def _connect(
        self, camera: int, video: av.container.InputContainer
    ) -> av.container.OutputContainer:
        options = {"rtsp_transport": "tcp"}
        output = av.open(f"rtsp://{self.address}/{camera}", "w", "rtsp", options)
        output.add_stream_from_template(video.streams.video[0])
        return output
