"""Camera calibration from correspondences between pixels and floor positions."""

import contextlib
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import leastsq
from scipy.special import logsumexp, softmax

from mvbev.geometry.cameras import Camera
from mvbev.geometry.lenses import BASIC_LENGTH
from mvbev.geometry.people import PERSON_HEIGHT_M, unproject_to_floor

# Each equals 1 px of reprojection error, so the priors affect only unconstrained parameters.
LOG_FOCAL_PRIOR_STD, K1_PRIOR_STD, PRINCIPAL_POINT_PRIOR_STD = 1.0, 0.3, 0.02
PRIOR_JACOBIAN = (
    np.eye(10)[6:] / np.c_[[LOG_FOCAL_PRIOR_STD, K1_PRIOR_STD, *[PRINCIPAL_POINT_PRIOR_STD] * 2]]
)
POSITION_NOISE_M = 0.015  # of a tape measure
MAX_REPROJECTION_ERROR = 0.02  # of a correct point, as a fraction of the image's longer side
MIN_OUTLIER_ERROR_M = 0.25  # a smaller error counts as noise
OUTLIER_ODDS = 0.5  # prior odds that one of the points is wrong
MIN_OUTLIER_SHARE = 0.8  # of the probability that some point is wrong, to name one
NOISE_LOG_STD = 0.5  # of the prior on the pixels' noise
MAX_OUTLIER_COUNT = 3
MAX_HEAD_AMBIGUITY_M = 0.2  # between two focal lengths that fit the points equally well

Points = Float[np.ndarray, "n 2"]
Size = tuple[int, int]
# rvec, tvec, log focal length, k1, and the principal point's offset from the centre. Lengths in
# pixels are divided by the image's longer side.
Unknowns = Float[np.ndarray, "10"]


class Lens(NamedTuple):
    intrinsics: Float[np.ndarray, "3 3"] | None = None  # None: solve for K and k1
    distortion: Float[np.ndarray, "_k"] = np.zeros(5)  # OpenCV's coefficients
    is_fisheye: bool = False

    @property
    def min_point_count(self) -> int:
        return 6 if self.intrinsics is None else 5

    def create_camera(self, pose: Float[np.ndarray, "3 4"], size: Size) -> Camera:
        assert self.intrinsics is not None
        return Camera.create(
            self.intrinsics, pose, size, self.distortion, is_fisheye=self.is_fisheye
        )


class FloorFit(NamedTuple):
    pixels: Points
    positions: Points
    camera: Camera  # solved without the outliers
    errors_m: Float[np.ndarray, "n"]  # each under the camera solved from the other inliers
    is_outlier: Bool[np.ndarray, "n"]
    is_suspect: Bool[np.ndarray, "n"]  # one of these is probably wrong, but none is named
    is_consistent: bool  # whether `camera` fits all inliers
    is_focal_length_known: bool

    @property
    def mean_error_m(self) -> float:
        return float(np.nanmean(self.errors_m[~self.is_outlier]))


class _Solution(NamedTuple):
    unknowns: Unknowns
    cost: float  # the sum of squared residuals


def fit_floor_points(
    pixels: Points, positions: Points, size: Size, lens: Lens, height_m: float | None = None
) -> FloorFit | None:
    """Solves the camera, and finds wrong points by solving without each in turn.

    `height_m` is used only if the points do not determine the focal length. Returns None if
    there is no solution.
    """
    centroid = np.median(positions, 0)
    floor = np.pad(positions - centroid, [(0, 0), (0, 1)])
    solver = _Solver(pixels, floor, size, lens)
    with contextlib.suppress(cv2.error, ValueError), np.errstate(all="ignore"):
        is_inlier, is_suspect = np.ones(len(pixels), bool), np.zeros(len(pixels), bool)
        solution, errors_m, probabilities = solver.validate_points(is_inlier)
        if probabilities.sum() > 0.5:
            is_suspect = probabilities > 0.05
        candidates, next_probabilities = is_inlier.copy(), probabilities
        for _ in range(min(MAX_OUTLIER_COUNT, len(pixels) - lens.min_point_count + 1)):
            total = next_probabilities.sum()
            if total < 0.5 or next_probabilities.max() < MIN_OUTLIER_SHARE * total:
                break
            candidates[next_probabilities.argmax()] = False
            next_solution, next_errors_m, next_probabilities = solver.validate_points(candidates)
            if solver.fits_points(next_solution, candidates):
                solution, errors_m, is_inlier = next_solution, next_errors_m, candidates.copy()
                is_suspect[:] = False
        is_consistent = solver.fits_points(solution, is_inlier)
        camera = solver.make_camera(solution.unknowns)
        is_ambiguous = is_consistent and solver.is_focal_length_ambiguous(solution, is_inlier)
        if is_ambiguous and height_m:
            for _ in range(4):
                factor = height_m / abs(camera.centre[2])
                solution = solver.rescale_focal_length(solution, is_inlier, factor)
                camera = solver.make_camera(solution.unknowns)
        return FloorFit(
            pixels,
            positions,
            camera.shift_origin(-centroid),
            errors_m,
            ~is_inlier,
            is_suspect,
            is_consistent,
            bool(height_m) or not is_ambiguous,
        )
    return None


class _Solver:
    """Minimizes the reprojection error of the selected `rows`."""

    def __init__(
        self, pixels: Points, floor: Float[np.ndarray, "n 3"], size: Size, lens: Lens
    ) -> None:
        self._pixels, self._floor, self._size, self._lens = pixels, floor, size, lens
        self._unknown_count = 10 if lens.intrinsics is None else 6
        self._template = self._get_lens(np.zeros(10)).create_camera(np.eye(3, 4), size)
        self._typical_noise_px = (max(size) / 500) ** 0.5
        self._weights = np.tile(np.eye(2), (len(pixels), 1, 1))

    def validate_points(
        self, rows: Bool[np.ndarray, "n"]
    ) -> tuple[_Solution, Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
        """Returns the solution, each point's leave-one-out error in metres, and the probability
        that it is the one wrong point.
        """
        solution, count = self._solve(rows), len(rows)
        self._update_weights(solution)
        solution = self._refine(solution.unknowns, rows)
        errors_m, log_evidence = np.full(count, np.nan), np.full(count, -np.inf)
        is_start_reliable = self.fits_points(solution, rows)
        for index in range(count):
            others = rows & (np.arange(count) != index)
            if others.sum() < 4 or are_collinear(self._floor[others, :2]):
                continue
            fit = self._refine(solution.unknowns, others)
            if not is_start_reliable:
                fit = min(fit, self._solve(others), key=lambda x: x.cost)
            position = unproject_to_floor(self.make_camera(fit.unknowns), self._pixels[index, None])
            errors_m[index] = np.linalg.norm(position - self._floor[index, :2])
            if rows[index] and not errors_m[index] < MIN_OUTLIER_ERROR_M:
                log_evidence[index] = (
                    np.log(OUTLIER_ODDS / rows.sum())
                    + self._compute_log_evidence(fit, others)
                    + self._compute_outlier_log_density(fit, index)
                )
        log_evidence = np.r_[log_evidence, self._compute_log_evidence(solution, rows)]
        return solution, errors_m, softmax(np.nan_to_num(log_evidence, nan=-np.inf))[:-1]

    def fits_points(self, solution: _Solution, rows: Bool[np.ndarray, "n"]) -> bool:
        pixels, is_valid = self.make_camera(solution.unknowns).project_unbounded(self._floor[rows])
        errors_px = np.linalg.norm(pixels - self._pixels[rows], axis=1)
        return bool(is_valid.all() and errors_px.max() < MAX_REPROJECTION_ERROR * max(self._size))

    def is_focal_length_ambiguous(self, solution: _Solution, rows: Bool[np.ndarray, "n"]) -> bool:
        """Whether another focal length fits the floor as well, yet projects heads elsewhere."""
        if self._lens.intrinsics is not None:
            return False
        variance = max(solution.cost / (2 * rows.sum() - 6), self._typical_noise_px**2)
        camera = self.make_camera(solution.unknowns)
        heads = self._floor[rows] + [0, 0, np.sign(camera.centre[2]) * PERSON_HEIGHT_M]
        metres_per_pixel = np.linalg.norm(heads - camera.centre, axis=1) / camera.intrinsics[0, 0]
        for factor in (1.5, 1 / 1.5):
            other = self.rescale_focal_length(solution, rows, factor)
            other_camera = self.make_camera(other.unknowns)
            shifts = other_camera.project_unbounded(heads)[0] - camera.project_unbounded(heads)[0]
            shift_m = np.max(np.linalg.norm(shifts, axis=1) * metres_per_pixel)
            if other.cost - solution.cost < 4 * variance and shift_m > MAX_HEAD_AMBIGUITY_M:
                return True
        return False

    def rescale_focal_length(
        self, solution: _Solution, rows: Bool[np.ndarray, "n"], factor: float
    ) -> _Solution:
        """Solves again, with the focal length multiplied by `factor` and then held."""
        start = solution.unknowns * [1, 1, 1, 1, 1, factor, 1, factor**2, 1, 1]
        start[6] += np.log(factor)
        return self._refine(start, rows, np.arange(10) != 6)

    def make_camera(self, unknowns: Unknowns) -> Camera:
        pose = np.c_[cv2.Rodrigues(unknowns[:3])[0], unknowns[3:6]]
        if self._lens.intrinsics is not None:
            return self._template._replace(camera_from_world=pose)
        return self._get_lens(unknowns).create_camera(pose, self._size)

    def _get_lens(self, unknowns: Unknowns) -> Lens:
        if self._lens.intrinsics is not None:
            return self._lens
        focal = max(self._size) * np.exp(unknowns[6])
        cx, cy = np.subtract(self._size, 1) / 2 + max(self._size) * unknowns[8:]
        intrinsics = np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])
        return Lens(intrinsics, np.array([unknowns[7], 0, 0, 0, 0]), self._lens.is_fisheye)

    def _solve(self, rows: Bool[np.ndarray, "n"]) -> _Solution:
        log_focals = (-1.3, -0.8, 0) if self._lens.is_fisheye else (-0.8, 0, 0.8)
        solutions = []
        for log_focal in log_focals if self._lens.intrinsics is None else (0,):
            start = np.r_[np.zeros(6), log_focal, 0, 0, 0]
            camera = self._template._replace(intrinsics=self._get_lens(start).intrinsics)
            start[:6] = _estimate_pose(self._floor[rows], self._pixels[rows], camera)
            solutions.append(self._refine(start, rows))
        return min(solutions, key=lambda solution: solution.cost)

    def _refine(
        self,
        start: Unknowns,
        rows: Bool[np.ndarray, "n"],
        is_free: Bool[np.ndarray, "10"] | None = None,
    ) -> _Solution:
        is_free = np.arange(10) < self._unknown_count if is_free is None else is_free
        unknowns = start.copy()

        def linearize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            unknowns[is_free] = values
            residuals, jacobian = self._linearize(unknowns, rows)
            return residuals, jacobian[:, is_free]

        values, *_ = leastsq(
            lambda x: linearize(x)[0],
            start[is_free],
            Dfun=lambda x: linearize(x)[1],
            full_output=True,  # or it warns where it stops early
            ftol=1e-6,
            maxfev=50,
        )
        cost = np.nan_to_num(np.square(linearize(values)[0]).sum(), nan=np.inf)
        return _Solution(unknowns, float(cost))

    def _update_weights(self, solution: _Solution) -> None:
        """Whitens the residuals: near the camera, a tape measure's error spans many pixels."""
        _, jacobians = self._project(solution.unknowns, np.ones(len(self._floor), bool))
        noise = _compute_floor_jacobians(solution.unknowns, jacobians) * POSITION_NOISE_M
        axes, lengths_px, _ = np.linalg.svd(noise)
        self._weights = axes.mT / np.hypot(1, lengths_px / self._typical_noise_px)[..., None]

    def _linearize(
        self, unknowns: Unknowns, rows: Bool[np.ndarray, "n"]
    ) -> tuple[Float[np.ndarray, "m"], Float[np.ndarray, "m 10"]]:
        """Returns the weighted residuals of `rows`, then those of the priors, and the Jacobian."""
        errors, jacobians = self._project(unknowns, rows)
        weights = self._weights[rows]
        return (
            np.concatenate([(weights @ errors[..., None]).ravel(), PRIOR_JACOBIAN @ unknowns]),
            np.concatenate([(weights @ jacobians).reshape(-1, 10), PRIOR_JACOBIAN]),
        )

    def _project(
        self, unknowns: Unknowns, rows: Bool[np.ndarray, "n"]
    ) -> tuple[Float[np.ndarray, "k 2"], Float[np.ndarray, "k 2 10"]]:
        """Returns the reprojection error of each of `rows`, and its Jacobian."""
        intrinsics, distortion, is_fisheye = self._get_lens(unknowns)
        assert intrinsics is not None
        arguments = self._floor[rows, None], unknowns[:3], unknowns[3:6], intrinsics
        if is_fisheye:
            skew = intrinsics[0, 1] / intrinsics[0, 0]
            projected, jacobian = cv2.fisheye.projectPoints(*arguments, distortion[:4], alpha=skew)
            pose, lens = jacobian[:, 8:14], jacobian[:, :5]
        else:
            projected, jacobian = cv2.projectPoints(*arguments, distortion)
            pose, lens = jacobian[:, :6], jacobian[:, 6:11]
        fx, fy, cx, cy, k1 = lens.T
        side = max(self._size)
        jacobian = np.column_stack([pose, (fx + fy) * intrinsics[0, 0], k1, cx * side, cy * side])
        return projected[:, 0] - self._pixels[rows], jacobian.reshape(-1, 2, 10)

    def _compute_log_evidence(self, solution: _Solution, rows: Bool[np.ndarray, "n"]) -> float:
        """Marginalizes the camera by Laplace's approximation, and the noise over a log-normal."""
        jacobian = self._linearize(solution.unknowns, rows)[1][:, : self._unknown_count]
        deviates = np.linspace(-3, 10, 53)
        variances = (self._typical_noise_px * np.exp(NOISE_LOG_STD * deviates)) ** 2
        log_likelihoods = (
            -(rows.sum() - 3) * np.log(2 * np.pi * variances) - solution.cost / variances / 2
        )
        log_volume = np.linalg.slogdet(jacobian.T @ jacobian)[1]
        log_weight = np.linalg.slogdet(self._weights[rows])[1].sum()
        return logsumexp(log_likelihoods - deviates**2 / 2) - log_volume / 2 + log_weight

    def _compute_outlier_log_density(self, solution: _Solution, index: int) -> float:
        """Per square pixel, for a floor error of any direction and of log-uniform length."""
        errors, jacobians = self._project(solution.unknowns, np.arange(len(self._floor)) == index)
        (pixels_per_metre,) = _compute_floor_jacobians(solution.unknowns, jacobians)
        error_m = np.linalg.norm(np.linalg.lstsq(pixels_per_metre, errors[0])[0])
        log_length_range = np.log(100)
        return -np.log(
            2 * np.pi * log_length_range * error_m**2 * abs(np.linalg.det(pixels_per_metre))
        )


def _compute_floor_jacobians(
    unknowns: Unknowns, jacobians: Float[np.ndarray, "k 2 10"]
) -> Float[np.ndarray, "k 2 2"]:
    """Returns the derivatives of pixels by floor positions, from those by `unknowns`."""
    return jacobians[..., 3:6] @ cv2.Rodrigues(unknowns[:3])[0][:, :2]


def _estimate_pose(
    floor: Float[np.ndarray, "n 3"], pixels: Points, camera: Camera
) -> Float[np.ndarray, "6"]:
    """Returns rvec and tvec. `camera` gives the lens, and has the identity pose."""
    arguments = pixels, camera.intrinsics, camera.distortion
    if len(camera.distortion) > BASIC_LENGTH:  # solvePnP cannot undistort wide lenses
        rays = camera.compute_rays(pixels)
        arguments = rays[:, :2] / rays[:, 2:], np.eye(3), np.zeros(5)
    _, rvec, tvec = cv2.solvePnP(floor, *arguments, flags=cv2.SOLVEPNP_SQPNP)
    return np.r_[rvec, tvec].ravel()


def are_collinear(points: Points) -> bool:
    major, minor = np.linalg.svd(points - points.mean(0), compute_uv=False)
    return bool(minor <= 0.02 * major)
