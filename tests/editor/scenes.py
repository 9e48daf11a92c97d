"""Small scenes for the editor's tests, with OpenCV's projection as the oracle."""

import contextlib
import threading

import cv2
import numpy as np

from mvbev.editor.server import EditorServer
from tests.lenses import LENSES, SIZE, K, project_with_opencv

RVEC, TVEC = np.array([2.3, 0.1, -0.1]), np.array([-4, 1.4, 2.8])
POSITIONS = [[x, y] for x in (2.2, 4, 5.5) for y in (1, 2.5, 5)]
FRAME_COUNT = 5


def project_positions(positions, lens="pinhole"):
    return project_with_opencv(lens, np.pad(positions, [(0, 0), (0, 1)]), RVEC, TVEC)


def format_camera(name, lens="pinhole", origin=(0, 0)):
    tvec = TVEC - cv2.Rodrigues(RVEC)[0][:, :2] @ origin
    return (
        f"  - name: {name}\n    source: frames\n    K: {K.tolist()}\n"
        f"    distortion: {LENSES[lens]}\n    distortion_model: {lens}\n"
        f"    rvec: {RVEC.tolist()}\n    tvec: {tvec.tolist()}\n"
    )


def format_floor_points(positions, typed_positions):
    rows = np.c_[project_positions(positions).round(1), typed_positions].tolist()
    return "    floor_points:\n" + "".join(f"      - {row}\n" for row in rows)


def write_scene(directory, text):
    """Also writes `frames`, in which frame n has the grey level 50 + 40 n."""
    (directory / "frames").mkdir(exist_ok=True)
    for number in range(FRAME_COUNT):
        image = np.full(SIZE[::-1], 50 + 40 * number, np.uint8)
        cv2.imwrite(directory / f"frames/{number}.png", image)
    (directory / "scene.yaml").write_text(text, "utf-8")
    return directory / "scene.yaml"


@contextlib.contextmanager
def run_server(path):
    with EditorServer(path) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
