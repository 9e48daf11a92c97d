"""A fourth model family, outside the package: two convolutions that find vehicles' centres."""

import jax
import numpy as np
import optax
from flax import linen as nn
from scipy.ndimage import maximum_filter

from mvbev import api
from mvbev.configs import aerial

STRIDE, BOX_SIZE_PX = 4, 24


class Heatmap(nn.Module):
    @nn.compact
    def __call__(self, image):
        x = nn.relu(nn.Conv(16, (STRIDE, STRIDE), STRIDE)(image / 64 - 2))
        return nn.Conv(1, (9, 9))(x)[..., 0] - 4


class HeatmapLoss(nn.Module):
    network: nn.Module

    def __call__(self, image, target):
        return {"loss": optax.sigmoid_binary_cross_entropy(self.network(image), target).mean()}


def make_example(frame, rng):
    image, boxes = frame.step.images[0], frame.step.labels.boxes
    cells = np.stack(np.meshgrid(*(range(0, side, STRIDE) for side in image.shape[1::-1])), -1)
    distances = np.linalg.norm(cells[:, :, None] - boxes[:, :2] - boxes[:, 2:] / 2, axis=-1)
    return image, np.exp(-((distances.min(-1) / 6) ** 2)).astype(np.float32)


class ToyTask(api.FlightsTask):
    default_threshold = 0.2

    def iterate_stages(self):
        frames = [frame for segment in self.load_training_segments() for frame in segment]
        examples = api.stream_examples(frames, make_example, self.config)
        yield api.Stage("", HeatmapLoss(Heatmap()), examples)


class ToyDetector(api.Detector):
    def detect(self, steps):
        for step in steps:
            logits = jax.jit(Heatmap().apply)({"params": self.model.params}, step.images[0])
            scores = np.asarray(nn.sigmoid(logits), float)
            is_peak = (scores == maximum_filter(scores, 5)) & (scores >= self.model.threshold)
            corners = STRIDE * np.argwhere(is_peak)[:, ::-1] - BOX_SIZE_PX / 2
            boxes = np.c_[corners, np.full_like(corners, BOX_SIZE_PX)]
            yield api.Detections(boxes, scores[is_peak], embeddings=boxes[:, :0])


api.register_family("toy", api.Family(ToyTask, ToyDetector, is_aerial=True))


def get_config(dataset="roads"):
    config = aerial.get_config(dataset)
    config.update(family="toy", method="toy", pretrained="", steps=150, learning_rate=0.03)
    config.batch_size = 1
    return config
