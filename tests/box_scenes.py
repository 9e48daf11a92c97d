"""A scene of three lens models, whose cameras have `detections` files of two walking people."""

import cv2
import numpy as np
import yaml

from mvbev.datasets.rendered_scenes import make_look_at_camera
from tests.lenses import LENSES, SIZE, K, project_with_opencv

FRAME_COUNT, FPS = 24, 2
CAMERA_POSITIONS = {"pinhole": (-1, -1, 3), "fisheye": (7, 0, 2.5), "rational": (3, 7, 3)}


def get_positions(frame):
    return np.array([[1.5 + frame / 8, 2], [4.5 - frame / 8, 3.5]])


def compute_boxes(name, pose, frame):
    """Returns the hulls of upright cylinders, through OpenCV's projection."""
    ring = 0.25 * np.array([[np.cos(a), np.sin(a)] for a in np.arange(8) * np.pi / 4])
    outline = np.r_[np.c_[ring, np.ones(8)], [[0, 0, 0], [0, 0, 1.75]]]
    hulls = [project_with_opencv(name, outline + (*xy, 0), *pose) for xy in get_positions(frame)]
    return np.array([[*hull.min(0), *np.ptp(hull, axis=0)] for hull in hulls])


def write_scene(directory, edit_rows=lambda name, rows: rows, header="", origin=(0, 0)):
    """`edit_rows` takes and returns one camera's rows of frame, left, top, width, height."""
    (directory / "frames").mkdir(exist_ok=True)
    for frame in range(FRAME_COUNT):
        cv2.imwrite(directory / f"frames/{frame}.png", np.full(SIZE[::-1], 99, np.uint8))
    cameras = []
    for name, position in CAMERA_POSITIONS.items():
        matrix = make_look_at_camera(np.array(position), np.array([3, 2.5, 0.8])).camera_from_world
        pose = cv2.Rodrigues(matrix[:, :3])[0].ravel(), matrix[:, 3].copy()
        rows = [[n, *box] for n in range(FRAME_COUNT) for box in compute_boxes(name, pose, n)]
        lines = (",".join(map(str, row)) for row in edit_rows(name, np.array(rows)))
        text = "\n".join([f"frame,left,top,width,height{header}", *lines])
        (directory / f"{name}.csv").write_text(text)
        camera = {"name": name, "source": "frames", "detections": f"{name}.csv", "K": K.tolist()}
        camera |= {"distortion": LENSES[name], "distortion_model": name, "rvec": pose[0].tolist()}
        cameras.append(camera | {"tvec": (pose[1] - matrix[:, :2] @ origin).tolist()})
    area = {"x": [origin[0], origin[0] + 6], "y": [origin[1], origin[1] + 5]}
    path = directory / "scene.yaml"
    path.write_text(yaml.safe_dump({"fps": FPS, "area": area, "cameras": cameras}))
    return path
