"""What fusion learns about a site as it runs, in constant memory."""

import numpy as np
from jaxtyping import Float, Int

from mvbev.geometry.grid import Area
from mvbev.tracking.motion import normalize_rows
from mvbev.zero_shot.embedding import EMBEDDING_SIZE
from mvbev.zero_shot.options import FusionOptions
from mvbev.zero_shot.people import People

NEIGHBOUR_OFFSETS = np.mgrid[-1:2, -1:2].reshape(2, 9)
MEDIAN_RESIDUAL, MAX_RESIDUAL = 0.67, 2  # in stds: of a normal distribution, and of an inlier


class SiteStatistics:
    """The typical height, and each camera's box noise, colors and detection rate over the floor."""

    def __init__(self, area: Area, view_count: int, options: FusionOptions) -> None:
        self._area, self._options = area, options
        self.height_m, self._height_count = options.height_m, options.prior_sample_count
        self.box_stds = np.tile(options.box_stds, (view_count, 1))
        self.box_biases = np.zeros((view_count, 4))
        self._box_counts = np.full((view_count, 4), options.prior_sample_count)
        self._embedding_moments = np.zeros((view_count, 3, EMBEDDING_SIZE))  # powers 0, 1 and 2
        self._grid_shape = np.ceil(area.extent / options.cell_size_m).astype(int)
        # Actual and expected detections. The border takes the neighbours of the outer cells.
        self._detection_counts = np.zeros((view_count, *self._grid_shape + 2, 2), np.float32)

    def get_detection_rates(
        self, view_index: int, positions: Float[np.ndarray, "n 2"]
    ) -> Float[np.ndarray, "n"]:
        counts = self._detection_counts[view_index, *self._find_cells(positions)]
        actual_counts, expected_counts = counts.T + self._options.cell_prior_count
        return self._options.detection_rate * actual_counts / expected_counts

    def standardize_embeddings(
        self, view_index: int, embeddings: Float[np.ndarray, "n d"]
    ) -> Float[np.ndarray, "n d+1"]:
        """Updates the camera's moments. Returns unit vectors that other cameras' can match."""
        options, moments = self._options, self._embedding_moments[view_index]
        # Slow decay: embeddings that are minutes apart are compared, but the light changes.
        moments *= 1 - 1 / options.max_sample_count**1.5
        moments += [(embeddings**power).sum(0) for power in range(3)]
        mean, mean_square = moments[1:] / moments[0].clip(1e-6)
        scaled = (embeddings - mean) / np.sqrt(mean_square - mean**2 + options.min_embedding_std**2)
        return normalize_rows(np.c_[scaled, np.full(len(scaled), options.embedding_bias)])

    def add_people(self, people: People, evidence: Float[np.ndarray, "people"]) -> None:
        options, box_counts = self._options, people.has_box.sum(1)
        # A false box on a poster does not move, so it cannot teach that others are blind there.
        is_moving = np.hypot(*people.means[:, 3:].T) > options.min_speed_mps
        self._update_detection_counts(people.select(is_moving & (box_counts > 0)))
        # One box is enough where no other camera could have one.
        min_box_counts = people.count_views(options).clip(1, 2)
        people = people.select((evidence > 0) & (box_counts >= min_box_counts))
        self._height_count = min(self._height_count, options.max_sample_count) + len(people.ids)
        errors, max_error = people.means[:, 2] - self.height_m, options.max_height_error_m
        self.height_m += errors.clip(-max_error, max_error).sum() / self._height_count
        self._update_box_noise(people)

    def _update_detection_counts(self, people: People) -> None:
        cells = self._find_cells(people.means[:, :2])[..., None] + NEIGHBOUR_OFFSETS[:, None]
        samples = np.stack([people.has_box, np.maximum(people.has_box, people.exposures)]).T
        index = np.s_[:, cells[0], cells[1]]
        self._detection_counts[index] *= 1 - 1 / self._options.max_sample_count
        np.add.at(self._detection_counts, index, samples[:, :, None])

    def _update_box_noise(self, people: People) -> None:
        """Moves each std toward its median residual, by stochastic approximation."""
        options, residuals = self._options, people.compute_residuals()
        is_sample = (people.weights > 0) & people.jacobians.any(3)  # not occluded or truncated
        covariances = people.compute_covariances()[:, None]
        # The fit shrinks each residual by its leverage.
        leverages = people.weights * np.vecdot(people.jacobians @ covariances, people.jacobians)
        is_large = residuals**2 > MEDIAN_RESIDUAL**2 * (1 - leverages)
        self._box_counts = self._box_counts.clip(max=options.max_sample_count) + is_sample.sum(0)
        errors = residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL) * self.box_stds * options.bias_gain
        errors -= (1 - options.bias_gain) * self.box_biases
        self.box_biases += (is_sample * errors).sum(0) / self._box_counts
        self.box_stds *= np.exp((is_sample * (2 * is_large - 1)).sum(0) / self._box_counts)
        self.box_stds = self.box_stds.clip(*np.outer(options.box_std_range, options.box_stds))

    def _find_cells(self, positions: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "2 n"]:
        cells = (positions - self._area.corner) / self._options.cell_size_m
        return cells.clip(0, self._grid_shape - 1).astype(int).T + 1
