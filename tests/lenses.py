"""One lens of each model, and OpenCV's projection through it."""

import cv2
import numpy as np

from mvbev.geometry.cameras import Camera

SIZE, K = (320, 180), np.array([[150, 0, 161], [0, 151, 88], [0, 0, 1.0]])
LENSES = {
    "pinhole": [-0.2, 0.05, 0.001, -0.002, 0.001],
    "fisheye": [-0.04, 0.01, -0.004, 0.0005],
    "rational": [2.1, 0.6, 0.002, -0.001, 0.01, 2.5, 1.2, 0.1],
    "prism": [0.3, 0.1, 0.002, -0.001, 0, 0.5, 0.1, 0, 0.004, -0.001, -0.003, 0.002],
}


def create_camera(name, rvec, tvec):
    pose = np.c_[cv2.Rodrigues(rvec)[0], tvec]
    return Camera.create(K, pose, SIZE, LENSES[name], is_fisheye=name == "fisheye")


def project_with_opencv(name, points, rvec, tvec):
    project = cv2.fisheye.projectPoints if name == "fisheye" else cv2.projectPoints
    return project(np.array(points, float)[:, None], rvec, tvec, K, np.array(LENSES[name]))[0][:, 0]
