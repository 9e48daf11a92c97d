"""Estimates a camera's pan and shake without images, as the residual that all boxes share."""

import numpy as np
from jaxtyping import Float

from mvbev.tracking.motion import Centres, Scalars, compute_squared_norms, compute_student_t_cost
from mvbev.tracking.options import AssociationOptions
from mvbev.tracking.tracker import Candidates

FIXED_CAMERA_INTERVAL_S = 0.09  # between the tests of a camera that seems fixed, to save time


class ShiftEstimator:
    """For one sequence. It gives exactly 0 unless different boxes' residuals are correlated."""

    def __init__(self, options: AssociationOptions) -> None:
        self._options = options
        self.shift = np.zeros(2)  # in pixels, since the previous step
        self.variance = 0.0  # of the shared residual, per axis
        self._elapsed_s = 0.0  # since the last estimate
        self._moments = np.zeros(2)  # running means of the residuals' products and squares

    def predict_shift(self, dt: float) -> Float[np.ndarray, "2"]:
        """A pan continues, but decays, so that motion that lasts goes to the objects."""
        self.shift = self.shift * np.exp(-dt / self._options.shift_decay_s)
        return self.shift

    def correct_shift(
        self, candidates: Candidates, residuals: Centres, variances: Scalars, dt: float, dof: float
    ) -> Float[np.ndarray, "2"]:
        """Returns the correction of the predicted shift. The costs lack the residuals' term."""
        options, (rows, columns, costs) = self._options, candidates
        self._elapsed_s += dt
        if not self.variance and self._elapsed_s < FIXED_CAMERA_INTERVAL_S:
            return np.zeros(2)
        dt, self._elapsed_s = self._elapsed_s, 0.0
        squared_distances = compute_squared_norms(residuals) / (variances + self.variance)
        odds = np.exp(-(costs + compute_student_t_cost(squared_distances, 2, dof)).clip(-50))
        rivals = np.maximum(np.bincount(rows, odds)[rows], np.bincount(columns, odds)[columns])
        probabilities = odds / (1 + rivals)
        if probabilities.sum() < options.min_shift_match_count:
            return np.zeros(2)
        weights = probabilities * (dof + 2) / (dof + squared_distances) / variances
        total, weighted_sum = weights.sum(), weights @ residuals
        # The mean product of two different boxes' residuals, which is 0 for a fixed camera.
        squared_norms = compute_squared_norms(residuals)
        product = weighted_sum @ weighted_sum - weights**2 @ squared_norms
        moments = product / (total**2 - weights @ weights + 1e-300), weights @ squared_norms / total
        self._moments += (moments - self._moments) * min(dt / options.shift_memory_s, 0.1)
        is_moving = self._moments[0] > options.min_shift_correlation * self._moments[1]
        self.variance = is_moving * self._moments[0] / 2
        correction = weighted_sum / (total + 1 / self.variance) if is_moving else np.zeros(2)
        self.shift = self.shift + correction
        return correction
