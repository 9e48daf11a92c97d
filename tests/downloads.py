"""Writes minimal datasets in the layout of the real downloads."""

import json

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from mvbev.datasets.multi_camera import WILDTRACK_CAMERAS
from mvbev.datasets.rendered_scenes import make_look_at_camera


def write_terrace(directory, frames=(25, 35, 50, 2525, 2535, 2540, 2550)):
    write_steps(directory, frames, 4, (360, 288), "{}.jpg", position_id=22 * 30 + 15)
    (directory / "calibrations").mkdir()
    for view, pose in enumerate(make_poses(4, target=(3.375, 4.125, 0))):
        (rx, ry, rz), (tx, ty, tz) = Rotation.from_matrix(pose[:, :3]).as_euler("xyz"), pose[:, 3]
        (directory / "calibrations" / f"terrace-tsai-c{view}.xml").write_text(
            '<Camera><Geometry width="720" height="576" dpx="0.023" dpy="0.023"/>'
            '<Intrinsic focal="20" kappa1="6e-4" cx="366" cy="305" sx="1"/>'
            f'<Extrinsic tx="{tx * 1e3}" ty="{ty * 1e3}" tz="{tz * 1e3}" '
            f'rx="{rx}" ry="{ry}" rz="{rz}"/></Camera>'
        )
    return directory


def write_wildtrack(directory, frames=(0, 5, 1800)):
    write_steps(directory, frames, 7, (1920, 1080), "{:08d}.png", position_id=720 * 480 + 240)
    for name, pose in zip(WILDTRACK_CAMERAS, make_poses(7, target=(3, 9, 0)), strict=True):
        write_intrinsics(directory / "calibrations" / "intrinsic_zero" / f"intr_{name}.xml")
        rvec, tvec = (
            " ".join(map(str, x)) for x in (to_rotation_vector(pose[:, :3]), pose[:, 3] * 100)
        )
        path = directory / "calibrations" / "extrinsic" / f"extr_{name}.xml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            f'<?xml version="1.0"?>\n<opencv_storage>\n<rvec>{rvec}</rvec>\n'
            f"<tvec>{tvec}</tvec>\n</opencv_storage>\n"
        )
    return directory


def write_multiviewx(directory, frames=(0, 1)):
    write_steps(directory, frames, 6, (1920, 1080), "{:04d}.png", position_id=320 * 1000 + 500)
    for view, pose in enumerate(make_poses(6, target=(12.5, 8, 0)), 1):
        write_intrinsics(directory / "calibrations" / "intrinsic" / f"intr_Camera{view}.xml")
        pose = pose * [
            [1],
            [-1],
            [-1],
        ]  # the game engine's convention: mirrored, and looking along -z
        path = directory / "calibrations" / "extrinsic" / f"extr_Camera{view}.xml"
        write_storage(path, rvec=to_rotation_vector(pose[:, :3]), tvec=pose[:, 3])
    return directory


def make_poses(camera_count, target):
    angles = np.arange(camera_count) * 2 * np.pi / camera_count
    positions = np.c_[8 * np.cos(angles), 8 * np.sin(angles), np.full(camera_count, 3)] + target
    return [
        make_look_at_camera(position, np.array(target)).camera_from_world for position in positions
    ]


def to_rotation_vector(matrix):
    return Rotation.from_matrix(matrix).as_rotvec()


def write_steps(directory, frames, view_count, size, image_name, position_id):
    """Writes one person at the cameras' target. Red encodes the view, and green the step."""
    corners = [(-1, -1, -1, -1)] + [(-1, 20, size[0] + 1, size[1] // 2)] * (view_count - 1)
    boxes = [
        {"viewNum": view, **dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))}
        for view, box in enumerate(corners)
    ]
    (directory / "annotations_positions").mkdir(parents=True)
    for index, frame in enumerate(frames):
        people = [{"personID": 7, "positionID": position_id, "views": boxes}]
        (directory / "annotations_positions" / f"{frame}.json").write_text(json.dumps(people))
        for view in range(view_count):
            path = directory / "Image_subsets" / f"C{view + 1}" / image_name.format(frame)
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), np.full((*size[::-1], 3), (0, 30 * index, 30 * view), np.uint8))


def write_intrinsics(path):
    matrix = [[900, 0, 960], [0, 900, 540], [0, 0, 1]]
    write_storage(path, camera_matrix=matrix, distortion_coefficients=np.zeros(5))


def write_storage(path, **matrices):
    path.parent.mkdir(parents=True, exist_ok=True)
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, matrix in matrices.items():
        storage.write(name, np.atleast_2d(matrix).astype(float))
    storage.release()


def write_kit_ais(directory):
    """Writes two sequences of 3 frames: a test one with every field, and one with only boxes."""
    for name, has_all_fields in (("MunichStreet01", False), ("MunichStreet02", True)):
        path = directory / "Training" / name
        lines = ['<?xml version="1.0" ?>', "<dataset>"]
        path.mkdir(parents=True)
        for frame in (3, 4, 5):
            cv2.imwrite(
                str(path / f"{frame}.png"),
                np.full((60, 90, 3), (200, 0, frame), np.uint8),
            )
            attributes = (
                f' utc="2011-Jul-07 12:46:23.{4 * frame - 12}00" pixel_size="0.12"' * has_all_fields
            )
            lines.append(
                f'<frame number="{frame}" file="C:/Training/{name}/{frame}.png"{attributes}>'
                "<objectlist>"
            )
            for vehicle_id, x, y, w, h, heading in (
                (7, 10 * frame, 20, 30, 12, 360),
                (9, 70, 40, 12, 30, 270),
            ):
                shape = (
                    f'<representation xc="{x}" yc="{y}" w="12" h="30" o="{heading}"/>'
                    * has_all_fields
                )
                box = f'<box xc="{x}" yc="{y}" w="{w}" h="{h}"/>'
                lines.append(f'<object id="{vehicle_id}">{box}{shape}</object>')
            lines.append("</objectlist></frame>")
        (path / f"{name}.xml").write_text("\n".join([*lines, "</dataset>"]))
    return directory
