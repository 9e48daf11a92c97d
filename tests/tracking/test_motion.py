import cv2
import numpy as np

from mvbev.tracking.motion import MotionModel

MODEL = MotionModel(position_std=0.02**0.5, speed_std=1, process_variance=0.5)


def test_equals_opencvs_filter_over_uneven_steps():
    rng = np.random.default_rng(0)
    means, covariances = MODEL.initialize_states(np.array([[1.0, 2.0]]))
    oracle = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
    oracle.measurementMatrix = np.eye(2, 4)
    oracle.measurementNoiseCov = np.eye(2) * 0.02
    oracle.statePost = np.array([[1.0], [2], [0], [0]])
    oracle.errorCovPost = np.diag([0.02, 0.02, 1, 1])
    for dt, position in zip(rng.uniform(0.03, 1, 20), rng.normal(size=(20, 1, 2)), strict=True):
        oracle.transitionMatrix = np.eye(4) + dt * np.eye(4, k=2)
        # Continuous white-noise acceleration, of spectral density 0.5.
        noise = 0.5 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        oracle.processNoiseCov = np.kron(noise, np.eye(2))
        oracle.predict()
        expected = oracle.correct(position.T.copy())
        means, covariances = MODEL.correct_states(
            *MODEL.predict_states(means, covariances, dt), position
        )
        np.testing.assert_allclose(means.ravel(), expected.ravel(), atol=1e-9)
        np.testing.assert_allclose(
            np.kron(covariances[0], np.eye(2)), oracle.errorCovPost, atol=1e-9
        )


def test_two_short_steps_equal_one_long_one():
    state = np.array([[[1, 2], [0.5, -1]]]), np.array([[[0.3, 0.1], [0.1, 0.8]]])
    after_two_steps = MODEL.predict_states(*MODEL.predict_states(*state, 0.2), 0.7)
    np.testing.assert_allclose(after_two_steps, MODEL.predict_states(*state, 0.9))
