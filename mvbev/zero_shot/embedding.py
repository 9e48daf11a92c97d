"""An appearance embedding that needs no network: color histograms from head to foot."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

EMBEDDING_VERSION = 2  # part of the detection cache's key
BAND_COUNT = 4
# The sampling grid, as fractions of a box. Its central columns have the most weight.
SAMPLE_X, SAMPLE_Y = ((np.arange(count) + 0.5) / count for count in (16, 8 * BAND_COUNT))
COLUMN_WEIGHTS = np.exp(-(((SAMPLE_X - 0.5) / 0.2) ** 2) / 2)
# Bin centres in 8-bit CIELAB. They are densest at dark and dull colors, as clothes are.
CHROMA_BINS = 128 + np.array([-20, -9, -3, 0, 3, 9, 20])
BIN_CENTRES = (255 * np.linspace(0.1, 1, 8) ** 1.6, CHROMA_BINS, CHROMA_BINS)
# Row `v` is the value `v`'s share in each bin.
BIN_TABLES = [
    np.stack([np.interp(np.arange(256), centres, row) for row in np.eye(len(centres))], 1)
    for centres in BIN_CENTRES
]
EMBEDDING_SIZE = BAND_COUNT * sum(map(len, BIN_CENTRES))
BACKGROUND_DISTANCE, BACKGROUND_WEIGHT = 15, 0.1


def embed_boxes(
    image: UInt8[np.ndarray, "h w 3"], boxes: Float[np.ndarray, "n 4_or_5"]
) -> Float[np.ndarray, "n d"]:
    """Returns the square roots of each band's histograms. `boxes` are in the pixels of `image`."""
    if not len(boxes):
        return np.zeros((0, EMBEDDING_SIZE), np.float32)
    x = (boxes[:, :1] + boxes[:, 2:3] * SAMPLE_X).clip(0, image.shape[1] - 1).astype(int)
    y = (boxes[:, 1:2] + boxes[:, 3:4] * SAMPLE_Y).clip(0, len(image) - 1).astype(int)
    pixels = image[y[:, :, None], x[:, None]].reshape(-1, len(SAMPLE_X), 3)
    colors = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    # A color that is like either end of its row is probably the background.
    scaled = colors * np.array([0.5, 1, 1]) / BACKGROUND_DISTANCE
    distances = np.minimum(*(((scaled - scaled[:, [end]]) ** 2).sum(2) for end in (0, -1)))
    weights = COLUMN_WEIGHTS * (BACKGROUND_WEIGHT - np.expm1(-distances))
    weights = weights.reshape(len(boxes) * BAND_COUNT, -1)
    channels = colors.reshape(*weights.shape, 3).transpose(2, 0, 1)
    histograms = np.hstack(
        [np.vecmat(weights, table[x]) for table, x in zip(BIN_TABLES, channels, strict=True)]
    )
    histograms /= weights.sum(1, keepdims=True)
    return np.sqrt(histograms, dtype=np.float32).reshape(len(boxes), -1)
