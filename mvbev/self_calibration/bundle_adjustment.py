"""Robust Gauss-Newton over cameras, clock offsets and people, through the Schur complement."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import bsr_array
from scipy.spatial.transform import Rotation

from mvbev.geometry.cameras import Camera
from mvbev.self_calibration.association import Indices, People, associate_views
from mvbev.self_calibration.box_model import States, invert_symmetric, make_constraints
from mvbev.self_calibration.views import StepMask, View

# A view's parameters: a rotation about the world's axes, the position, the logarithm of the focal
# length, k1 and the clock offset. These masks select the free ones.
ROTATION, POSITION, LENS, CLOCK = np.repeat(np.eye(4, dtype=bool), (3, 3, 2, 1), axis=1)
FIXED = np.zeros(9, bool)
Parameters = Bool[np.ndarray, "9"]

MAX_UPDATES = np.array([0.15, 0.15, 0.15, 1.5, 1.5, 1.0, 0.2, 0.1, 0.3])  # in one iteration
TYPICAL_FOCAL_RATIO = 0.75  # to the image's longer side
LENS_PRIOR_STDS = np.array([0.15, 0.04])  # narrow, as a tracklet's errors are not independent
SHARED_LENS_STDS = np.array([0.01, 0.01])  # around the mean of cameras of one model
K2_RATIO = 0.7  # k2 = K2_RATIO * k1 ** 2 is typical of wide lenses, and never folds the image
CORNER_DISTORTION_RANGE = (-0.6, 0.15)  # of k1 * r ** 2, within which the lens can be inverted
HEIGHT_PRIOR_STD_M = 0.12
CAUCHY_SCALE = 1.5  # in standard deviations
SLACK_PER_STD_M = 0.1


def refine_views(
    views: Sequence[View],
    free: Sequence[Parameters],
    mask: StepMask,
    slacks_m: Sequence[float],
    is_lens_shared: bool = False,
) -> list[View]:
    """Alternates association and adjustment on the steps of `mask`, once for each of `slacks_m`."""
    views = list(views)
    for slack_m in slacks_m:
        subsets = [view.select_steps(mask) for view in views]
        people, _, indices = associate_views(subsets, slack_m)
        is_used = people.box_counts > 1
        if not is_used.any():
            break
        height_m = float(np.median(people.states[is_used, 2]))
        subsets = [view.replace(person_height_m=height_m) for view in subsets]
        indices = [np.where(is_used, is_used.cumsum() - 1, -1)[x] for x in indices]
        subsets = adjust_bundle(
            subsets, free, people.select(is_used), indices, slack_m, 2, is_lens_shared
        )
        views = list(map(View.copy_calibration, views, subsets))
    return views


def adjust_bundle(
    views: Sequence[View],
    free: Sequence[Parameters],
    people: People,
    indices: Sequence[Indices],
    slack_m: float,
    iteration_count: int,
    is_lens_shared: bool = False,
) -> list[View]:
    """`indices` has each box's person, or -1."""
    views, states, velocities = list(views), people.states.copy(), people.velocities
    person_count, is_free = len(states), np.concatenate(free)
    scale = CAUCHY_SCALE + slack_m / SLACK_PER_STD_M
    prior_weights = np.pad((SHARED_LENS_STDS if is_lens_shared else LENS_PRIOR_STDS) ** -2, (6, 1))
    for _ in range(iteration_count):
        height_errors = (states[:, 2] - views[0].person_height_m) / HEIGHT_PRIOR_STD_M
        height_weights = 1 / (1 + (height_errors / 2) ** 2) / HEIGHT_PRIOR_STD_M
        person_hessians = np.tile(1e-2 * np.eye(3), (person_count, 1, 1))
        person_hessians[:, 2, 2] += height_weights / HEIGHT_PRIOR_STD_M
        person_gradients = np.outer(height_weights * height_errors, (0, 0, 1))
        hessian = np.diag(np.tile(4 / MAX_UPDATES**2, len(views)))  # damping, which fixes the gauge
        gradient, couplings, columns = np.zeros(len(hessian)), [], []
        lenses = np.array([get_lens_parameters(view.camera) for view in views])
        lens_errors = np.pad(lenses - is_lens_shared * lenses.mean(0), [(0, 0), (6, 1)])
        for index, view in enumerate(views):
            is_matched, block = indices[index] >= 0, slice(9 * index, 9 * index + 9)
            rows = indices[index][is_matched]
            lags_s = view.times[is_matched] + view.offset_s - view.step_times[people.steps[rows]]
            moved_states = states[rows] + np.c_[velocities[rows] * lags_s[:, None], 0 * lags_s]
            residuals, person_jacobians, jacobians = _linearize(
                view.camera, view.boxes[is_matched], moved_states, velocities[rows], free[index]
            )
            weights = (1 + (residuals / scale) ** 2) ** -0.5
            residuals = residuals * weights
            person_jacobians, jacobians = (
                x * weights[..., None] for x in (person_jacobians, jacobians)
            )
            person_hessians[rows] += person_jacobians.mT @ person_jacobians
            person_gradients[rows] += np.einsum("nki,nk->ni", person_jacobians, residuals)
            couplings.append(jacobians.mT @ person_jacobians)
            columns.append(rows)
            jacobians = jacobians.reshape(-1, 9)
            hessian[block, block] += jacobians.T @ jacobians + np.diag(prior_weights)
            gradient[block] = jacobians.T @ residuals.ravel() + prior_weights * lens_errors[index]

        inverses, blocks = invert_symmetric(person_hessians), np.concatenate(couplings)
        layout = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        coupling, reduction = (
            bsr_array((x, *layout), (len(hessian), 3 * person_count))
            for x in (blocks, blocks @ inverses[layout[0]])
        )
        hessian -= (reduction @ coupling.T).toarray()
        gradient -= reduction @ person_gradients.ravel()
        updates = np.zeros(len(hessian))
        updates[is_free] = -np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        excess = max(np.abs(updates.reshape(-1, 9) / MAX_UPDATES).max(), 1)
        person_gradients += (updates / excess @ coupling).reshape(-1, 3)
        states -= np.einsum("nij,nj->ni", inverses, person_gradients)
        views = [
            view.replace(camera=_update_camera(view.camera, x), offset_s=view.offset_s + x[8])
            for view, x in zip(views, updates.reshape(-1, 9) / excess, strict=True)
        ]
    return views


def _linearize(
    camera: Camera,
    boxes: Float[np.ndarray, "n 4"],
    states: States,
    velocities: Float[np.ndarray, "n 2"],
    free: Parameters,
) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3 3"], Float[np.ndarray, "n 3 9"]]:
    """Returns the residuals, and their Jacobians by the person's and the view's parameters."""
    constraints = make_constraints(camera, boxes)
    values, displacements = constraints.evaluate(states), states * (1, 1, 0.5) - camera.centre
    distances = np.linalg.norm(displacements, axis=1).clip(0.3)[:, None]
    # Dividing by the distance makes the residuals angles, so that shrinking the rig gains nothing.
    distance_terms = values[..., None] * (displacements / distances**2)[:, None]
    person_jacobians = constraints.matrices - distance_terms * (1, 1, 0.5)
    jacobians = np.zeros((len(boxes), 3, 9))
    if free[ROTATION].any():
        feet = states * (1, 1, 0) - camera.centre
        jacobians[..., :3] = np.cross(constraints.normals, feet[:, None])
        jacobians[..., :2] += constraints.moments[..., 1::-1] * (states[:, 2:] * (1, -1))[:, None]
        jacobians[..., 3:6] = distance_terms - constraints.normals
    for index in np.flatnonzero(free & LENS):
        perturbed = update_lens(camera, *1e-4 * np.eye(9)[index, LENS])
        jacobians[..., index] = (
            make_constraints(perturbed, boxes).evaluate(states) - values
        ) / 1e-4
    jacobians[..., 8] = np.einsum("nki,ni->nk", person_jacobians[..., :2], velocities)
    return values / distances, *(x / distances[..., None] for x in (person_jacobians, jacobians))


def get_lens_parameters(camera: Camera) -> tuple[float, float]:
    focal_ratio = camera.intrinsics[0, 0] / max(camera.size)
    return np.log(focal_ratio / TYPICAL_FOCAL_RATIO), camera.distortion[0]


def update_lens(camera: Camera, log_focal_change: float, k1_change: float) -> Camera:
    intrinsics, k1 = camera.intrinsics.copy(), camera.distortion[0] + k1_change
    intrinsics[:2, :2] *= np.exp(log_focal_change)
    distortion = np.array([k1, K2_RATIO * k1**2, 0, 0, 0])
    return camera._replace(intrinsics=intrinsics, distortion=distortion)


def _update_camera(camera: Camera, update: Float[np.ndarray, "9"]) -> Camera:
    rotation = camera.camera_from_world[:, :3] @ Rotation.from_rotvec(-update[:3]).as_matrix()
    if update[:6].any():
        camera = camera.set_pose(rotation, camera.centre + update[POSITION])
    if not update[LENS].any():
        return camera
    (log_focal_change, k1_change), k1 = update[LENS], camera.distortion[0]
    corner_radius = np.hypot(*camera.size) / 2 / camera.intrinsics[0, 0] / np.exp(log_focal_change)
    k1_range = np.divide(CORNER_DISTORTION_RANGE, corner_radius**2)
    return update_lens(camera, log_focal_change, np.clip(k1_change, *k1_range - k1))
