"""A box as three linear constraints on a person's x, y and height.

Each edge of a box spans a plane with the camera's centre, and that plane touches the body. The body
is a stack of horizontal discs, so the model holds for any lens and any viewing direction.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mvbev.geometry.cameras import Camera
from mvbev.geometry.people import DISC_HEIGHT_RATIOS, DISC_RADII_M, PERSON_HEIGHT_M

EDGE_MIDPOINTS = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])  # left, right, top, bottom
CENTRE_STD, SIDE_STD, TOP_STD, BOTTOM_STD = 0.03, 0.08, 0.035, 0.045  # in box heights
BORDER_FRACTION = 0.015  # of the image's size. An edge this close to the border may be truncated
HEIGHT_STD_M = 0.15

States = Float[np.ndarray, "n 3"]  # x, y and height


class Constraints(NamedTuple):
    """`(matrices @ state + constants) / distance` is in standard deviations.

    Its rows are the box's centre x, top and bottom.
    """

    matrices: Float[np.ndarray, "n 3 3"]
    constants: Float[np.ndarray, "n 3"]
    normals: Float[np.ndarray, "n 3 3"]  # of the planes, weighted like `matrices`
    moments: Float[np.ndarray, "n 3 3"]  # `normals`, times the touched disc's height ratio
    distances: Float[np.ndarray, "n"]  # from the camera, judged by the box's size alone

    def evaluate(self, states: States) -> Float[np.ndarray, "n 3"]:
        return np.einsum("nij,nj->ni", self.matrices, states) + self.constants


def make_constraints(camera: Camera, boxes: Float[np.ndarray, "n 4"]) -> Constraints:
    # Arrays are [component, edge, box], which NumPy processes several times as fast.
    pixels = boxes.T[:2, None] + EDGE_MIDPOINTS.T[..., None] * boxes.T[2:, None]
    rays = np.ascontiguousarray(camera.compute_rays(np.ascontiguousarray(pixels).T).T)
    angles = np.linalg.norm(rays[:, 1::2] - rays[:, ::2], axis=0)
    sizes = np.maximum(2 * angles[0], angles[1]).clip(1e-4)
    rays /= np.tensordot(camera.camera_from_world[2, :3], rays, 1)
    across, down = rays[:, 1] - rays[:, 0], rays[:, 3] - rays[:, 2]
    normals = np.cross(rays, np.stack([down, -down, -across, across], 1), axis=0)  # outward
    normals /= np.linalg.norm(normals, axis=0).clip(1e-12)

    margins = np.multiply.outer(DISC_RADII_M, np.hypot(normals[0], normals[1]))
    discs = (np.multiply.outer(DISC_HEIGHT_RATIOS, PERSON_HEIGHT_M * normals[2]) + margins).argmax(
        0
    )
    constants = np.take_along_axis(margins, discs[None], 0) - np.tensordot(
        camera.centre, normals, 1
    )
    edges = np.concatenate([normals, normals * np.take(DISC_HEIGHT_RATIOS, discs), constants])

    low, high = (
        camera.window[..., None] + np.outer((1, -1), camera.size)[..., None] * BORDER_FRACTION
    )
    (has_left, has_top) = boxes.T[:2] > low
    (has_right, has_bottom) = boxes.T[:2] + boxes.T[2:] < high
    side_weights = np.where(has_left & has_right, 0.5 / CENTRE_STD, 1 / SIDE_STD)
    rows = [
        side_weights * (has_right * edges[:, 1] - has_left * edges[:, 0]),
        has_top / TOP_STD * edges[:, 2],
        has_bottom / BOTTOM_STD * edges[:, 3],
    ]
    features = (np.stack(rows, 1) / sizes).T
    return Constraints(
        features[..., [0, 1, 5]],
        features[..., 6],
        features[..., :3],
        features[..., 3:6],
        PERSON_HEIGHT_M / sizes,
    )


def locate_people(
    camera: Camera, boxes: Float[np.ndarray, "n 4"], height_m: float
) -> tuple[States, Float[np.ndarray, "n 3 3"]]:
    """Returns each box's state and its information matrix, with a prior of `height_m`."""
    constraints = make_constraints(camera, boxes)
    matrices = constraints.matrices / constraints.distances[:, None, None]
    constants = constraints.constants / constraints.distances[:, None]
    # The weak prior on the position only keeps a box with truncated edges solvable.
    prior = np.array([1e-4, 1e-4, HEIGHT_STD_M**-2])
    information = np.einsum("nki,nkj->nij", matrices, matrices) + np.diag(prior)
    vectors = prior * (*camera.centre[:2], height_m) - np.einsum("nki,nk->ni", matrices, constants)
    return solve_symmetric(information, vectors), information


def invert_symmetric(matrices: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3 3"]:
    """By cofactors, which is several times as fast as a LAPACK call for each matrix."""
    (a, b, c), (_, d, e), (_, _, f) = matrices.transpose(1, 2, 0)
    xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
    yz = b * c - a * e
    adjugates = np.array([[xx, xy, xz], [xy, a * f - c * c, yz], [xz, yz, a * d - b * b]])
    return (adjugates / (a * xx + b * xy + c * xz)).transpose(2, 0, 1)


def solve_symmetric(matrices: Float[np.ndarray, "n 3 3"], vectors: States) -> States:
    return np.einsum("nij,nj->ni", invert_symmetric(matrices), vectors)
