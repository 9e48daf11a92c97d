"""Detects people in a fixed camera's images with DETR."""

import functools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int, UInt8

from mvbev.files import list_files
from mvbev.geometry.boxes import compute_iou, make_boxes
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.geometry.people import project_person_boxes
from mvbev.models import resnet
from mvbev.models.attention import (
    Attention,
    apply_feed_forward,
    make_layer_norm,
    make_position_embedding,
)
from mvbev.models.layers import MLP, Conv
from mvbev.models.pretrained import REVISIONS, copy_pretrained_weights, load_weights
from mvbev.readers.cache_file import fingerprint_files
from mvbev.readers.images import Image, Size, resize_image
from mvbev.zero_shot.box_likelihood import ScoredBoxes

WIDTH, HEAD_COUNT, HIDDEN_WIDTH, LAYER_COUNT, QUERY_COUNT, CLASS_COUNT = 256, 8, 2048, 6, 100, 92
PERSON_CLASS = 1

Tokens = Float[Array, "n tokens d"]

DETECTOR_VERSION = 3  # part of the detection cache's key
INPUT_PIXEL_COUNT = 290_000  # of one window, after resizing
MIN_INPUT_PIXEL_COUNT = 104_000  # of the whole image, however large its people are
MIN_PERSON_HEIGHT_PX = 60  # in the network's input
MIN_UPRIGHT_ASPECT_RATIO = 1.8  # people seen from above are harder, so they get the full input
CROP_GRID_COUNT, MAX_CROP_RATIO = 8, 0.7  # few distinct crops, as each size is compiled
CHANGE_CELL_PX, MIN_CHANGE = 8, 10  # in the network's input, and of a cell's mean in any channel
MAX_TILES_PER_SIDE = 5
TILE_OVERLAP = 0.25
MIN_SCORE = 0.3
MIN_REDUCED_SCORE = 0.8  # a smaller input gives many duplicates with lower scores


class Layer(nn.Module):
    @nn.compact
    def __call__(
        self, x: Tokens, positions: Tokens, memory: tuple[Tokens, Tokens] | None = None
    ) -> Tokens:
        """A decoder layer also attends to `memory`: keys and values."""
        x += Attention(HEAD_COUNT, name="self_attn")(x + positions, x + positions, x)
        x = make_layer_norm("self_attn_layer_norm")(x)
        if memory:
            x += Attention(HEAD_COUNT, name="encoder_attn")(x + positions, *memory)
            x = make_layer_norm("encoder_attn_layer_norm")(x)
        return apply_feed_forward(x, HIDDEN_WIDTH)


class Detr(nn.Module):
    """DETR (Carion et al.), with the parameter layout of `facebook/detr-resnet-50`."""

    @nn.compact
    def __call__(
        self, images: UInt8[Array, "n h w 3"]
    ) -> tuple[Float[Array, "n 100"], Float[Array, "n 100 4"]]:
        """Returns each query's person probability, and its box normalized by the image size."""
        x = resnet.Stages(depth=50, name="stages")(resnet.Stem(name="stem")(images))[-1]
        x = Conv(WIDTH, 1, bias=0, name="input_projection")(x).astype(jnp.float32)
        positions = jnp.asarray(make_position_embedding((x.shape[2], x.shape[1]), WIDTH, start=1))
        memory = x.reshape(len(x), -1, WIDTH)
        for index in range(LAYER_COUNT):
            memory = Layer(name=f"encoder.layers_{index}")(memory, positions)

        queries = self.param("queries", nn.initializers.normal(1), (QUERY_COUNT, WIDTH))
        x = jnp.zeros((len(x), QUERY_COUNT, WIDTH))
        for index in range(LAYER_COUNT):
            x = Layer(name=f"decoder.layers_{index}")(x, queries, (memory + positions, memory))
        x = make_layer_norm("decoder.layernorm")(x)
        probabilities = nn.softmax(nn.Dense(CLASS_COUNT, name="class_labels_classifier")(x))
        boxes = nn.sigmoid(MLP((WIDTH, WIDTH), 4, name="bbox_predictor")(x))
        return probabilities[..., PERSON_CLASS], make_boxes(boxes[..., :2], boxes[..., 2:])


@functools.cache
def load_detr_params(source: str) -> Any:
    shapes = jax.eval_shape(Detr().init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.uint8))
    return jax.device_put(copy_pretrained_weights({"detr": shapes["params"]}, load_weights(source)))


class PersonDetector:
    """Runs DETR on the part of the image that shows `area`, at the scale that its people need.

    Where they would be too small even at `INPUT_PIXEL_COUNT`, it also runs on tiles.
    """

    def __init__(
        self, weights: str, camera: Camera | None, area: Area | None, size: Size | None = None
    ) -> None:
        """With no `camera` or no `area`, it uses the whole image. `size` is the camera's."""
        size = size or (camera and camera.size)
        assert size
        scale = max_scale = math.sqrt(INPUT_PIXEL_COUNT / math.prod(size))
        tile_input_size, self._weights = np.multiply(size, scale), weights
        crop, tiles = np.array([0, 0, *size]), np.zeros((0, 4), int)
        if camera and area:
            boxes, is_visible = project_person_boxes(camera, area.sample_lattice())
            if is_visible.any():
                crop = _compute_crop(camera, area)
                tiles = _compute_tiles(boxes[is_visible], np.array(size), scale)
                scale = _reduce_scale(boxes[is_visible], scale)
        self._min_score = MIN_REDUCED_SCORE if scale < max_scale else MIN_SCORE
        self.windows = np.r_[[crop], tiles]
        self._input_sizes = np.rint([crop[2:] * scale, *[tile_input_size] * len(tiles)]).astype(int)

    def get_cache_key(self) -> object:
        """Returns all that an image's boxes depend on."""
        path = Path(self._weights)
        files = list_files(path, (".safetensors",)) if path.is_dir() else [path] * path.is_file()
        weights = fingerprint_files(files) or (self._weights, REVISIONS.get(self._weights))
        return DETECTOR_VERSION, weights, self.windows.tolist(), self._input_sizes.tolist()

    def compute_thumbnail(self, image: Image) -> Image:
        """Returns the cells that `has_changed` compares. A person covers several of them."""
        left, top, width, height = self.windows[0]
        scale = (self._input_sizes[:, 0] / self.windows[:, 2]).max() / CHANGE_CELL_PX
        size = np.ceil(np.multiply((width, height), min(scale, 1))).astype(int).tolist()
        return resize_image(image[top : top + height, left : left + width], size)

    def __call__(self, image: UInt8[np.ndarray, "h w 3"]) -> ScoredBoxes:
        params = load_detr_params(self._weights)["detr"]
        detections, image_size = [], np.array(image.shape[1::-1])
        for (left, top, width, height), size in zip(self.windows, self._input_sizes, strict=True):
            crop = resize_image(image[top : top + height, left : left + width], size.tolist())
            scores, boxes = (np.asarray(x[0], float) for x in _predict_people(params, crop[None]))
            corner, extent = np.array([left, top]), np.array([width, height])
            # A person truncated by this window's border is complete in another window.
            is_truncated = (boxes[:, :2] < 0.01) & (corner > 0)
            is_truncated |= (boxes[:, :2] + boxes[:, 2:] > 0.99) & (corner + extent < image_size)
            boxes = np.c_[boxes[:, :2] * extent + corner - 0.5, boxes[:, 2:] * extent]
            detections.append(
                np.c_[boxes, scores][(scores >= self._min_score) & ~is_truncated.any(1)]
            )
        window_indices = np.arange(len(detections)).repeat(list(map(len, detections)))
        return _suppress_duplicates(np.concatenate(detections), window_indices)


def has_changed(thumbnail: Image, reference: Image) -> bool:
    return bool(np.abs(np.subtract(thumbnail, reference, dtype=np.int16)).max() >= MIN_CHANGE)


def _compute_crop(camera: Camera, area: Area) -> Int[np.ndarray, "4"]:
    """Returns the window around all people in or near `area`, unless that saves little."""
    size = np.array(camera.size)
    boxes, is_visible = project_person_boxes(camera, area.expand(1).sample_lattice())
    boxes, cell_size = boxes[is_visible], size / CROP_GRID_COUNT
    margins = 0.3 * boxes[:, 3:]  # for tall people, and a camera that is nudged
    low = np.floor((boxes[:, :2] - margins).min(0, initial=np.inf) / cell_size)
    high = np.ceil((boxes[:, :2] + boxes[:, 2:] + margins).max(0, initial=-np.inf) / cell_size)
    low, high = (np.rint(x.clip(0, CROP_GRID_COUNT) * cell_size).astype(int) for x in (low, high))
    is_useful = (high > low).all() and (high - low).prod() <= MAX_CROP_RATIO * size.prod()
    return np.r_[low, high - low] if is_useful else np.r_[0, 0, size]


def _reduce_scale(boxes: Float[np.ndarray, "n 4"], max_scale: float) -> float:
    """Returns the smallest sufficient scale of three, so that cameras share an input size."""
    is_upright = np.median(boxes[:, 3] / boxes[:, 2]) >= MIN_UPRIGHT_ASPECT_RATIO
    for pixel_count in np.geomspace(MIN_INPUT_PIXEL_COUNT, INPUT_PIXEL_COUNT, 3)[:-1]:
        scale = max_scale * math.sqrt(pixel_count / INPUT_PIXEL_COUNT)
        if is_upright and scale * np.quantile(boxes[:, 3], 0.05) >= MIN_PERSON_HEIGHT_PX:
            return scale
    return max_scale


def _compute_tiles(
    boxes: Float[np.ndarray, "n 4"], size: Int[np.ndarray, "2"], input_scale: float
) -> Int[np.ndarray, "tiles 4"]:
    """Returns left, top, width and height. `boxes` are of people all over the area."""
    small_boxes = boxes[boxes[:, 3] * input_scale < MIN_PERSON_HEIGHT_PX]
    if len(small_boxes) <= 0.05 * len(boxes):
        return np.zeros((0, 4), int)
    magnification = MIN_PERSON_HEIGHT_PX / (input_scale * np.quantile(boxes[:, 3], 0.05))
    tile_size = (
        size / np.clip(magnification, 1.5, MAX_TILES_PER_SIDE * (1 - TILE_OVERLAP))
    ).astype(int)
    low = small_boxes[:, :2].min(0).clip(0, size - tile_size)
    high = ((small_boxes[:, :2] + small_boxes[:, 2:]).max(0) - tile_size).clip(
        low, size - tile_size
    )
    counts = np.ceil((high - low) / (tile_size * (1 - TILE_OVERLAP))).astype(int) + 1
    corners = np.stack(np.meshgrid(*map(np.linspace, low, high, counts)), -1).reshape(-1, 2)
    tiles = np.c_[corners, np.tile(tile_size, (len(corners), 1))]
    return tiles[compute_iou(tiles[:, None], small_boxes).max(1) > 0].astype(int)


def _suppress_duplicates(
    detections: ScoredBoxes, window_indices: Int[np.ndarray, "n"]
) -> ScoredBoxes:
    """Applies greedy NMS, with a higher IoU threshold for two boxes of the same window."""
    order = np.argsort(-detections[:, 4])
    detections, window_indices, keep = (
        detections[order],
        window_indices[order],
        np.ones(len(detections), bool),
    )
    is_duplicate = compute_iou(detections[:, None, :4], detections[:, :4]) > np.where(
        window_indices[:, None] == window_indices, 0.75, 0.55
    )
    for row in range(len(detections)):
        keep[row] = not (is_duplicate[row, :row] & keep[:row]).any()
    return detections[keep]


@jax.jit
def _predict_people(params: Any, images: UInt8[np.ndarray, "n h w 3"]) -> Any:
    return Detr().apply({"params": params}, images)
