"""Inference with TransTrack, on overlapping square tiles of a frame of any size."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Bool, Float, Int, UInt8
from scipy.special import expit

from mvbev.diagnostics import report_diagnostic
from mvbev.families.transtrack.decoder import DecoderOutput, Orientations, decode_shapes
from mvbev.families.transtrack.lstm import HISTORY_LENGTH, MotionLSTM
from mvbev.families.transtrack.network import Pyramid, TransTrack
from mvbev.geometry.boxes import compute_iou, get_centres, is_centre_in_image
from mvbev.geometry.cameras import Array
from mvbev.geometry.grid import Area
from mvbev.model_file import Model
from mvbev.models import parallel
from mvbev.models.resnet import PADDING_COLOR
from mvbev.pipeline.detector import Detector, get_aerial_image
from mvbev.records import Detections, Step
from mvbev.tracking.boxes import BoxAssociation
from mvbev.tracking.options import TrackerOptions

QUERY_SATURATION_FRACTION = 0.9  # above it, a tile may contain more vehicles than queries
FORECAST_BATCH_SIZE = 128

TILE_MARGIN_PX = 64  # context around a tile's core: covers half a truck, or one step's motion
SEAM_TOLERANCE_PX = 8  # the largest expected disagreement of two tiles on a vehicle's position


class TileState(NamedTuple):
    """The state that a batch of tiles passes to the next step."""

    pyramid: Pyramid
    queries: DecoderOutput


class TileOutputs(NamedTuple):
    logits: Float[Array, "*n q"]
    boxes: Float[Array, "*n q 4"]
    embeddings: Float[Array, "*n q d"]
    orientations: Orientations | None
    tracking_boxes: Float[Array, "*n q 4"]  # the previous step's queries, decoded in this frame


class TransTrackDetector(Detector):
    """Stateful: call it with every step of one sequence, in order."""

    def __init__(self, model: Model, area: Area | None = None) -> None:
        super().__init__(model, area)
        self.network = TransTrack(**model.config["model"])
        self._params = parallel.replicate(model.params, jax.local_devices())
        self._image_shape: tuple[int, ...] | None = None
        self._tile_states: dict[int, TileState] = {}
        self._has_reported_saturation = False
        self._previous_indices = np.zeros(0, int), np.zeros(0, int)  # tile and query indices

    def __call__(self, step: Step) -> Detections:
        image, tile_size = get_aerial_image(step, self._image_shape), self.model.config["tile"]
        self._image_shape = image.shape
        corners = compute_tile_corners(image.shape, tile_size)
        crops = (crop_tile(image, corner, tile_size) for corner in corners)
        batches = itertools.batched(crops, jax.local_device_count(), strict=False)
        batch_outputs = [
            self._run_tiles(index, parallel.stack_for_devices(batch))
            for index, batch in enumerate(batches)
        ]
        outputs: TileOutputs = jax.tree.map(
            lambda *parts: np.concatenate(parts)[: len(corners)], *batch_outputs
        )
        shifts = np.pad(corners, [(0, 0), (0, 2)])[:, None]
        boxes, scores = outputs.boxes + shifts, expit(outputs.logits.astype(float))
        usage = (scores > 0.5).mean(1).max()
        if usage >= QUERY_SATURATION_FRACTION and not self._has_reported_saturation:
            self._has_reported_saturation = True
            message = (
                f"{usage:.0%} of the {scores.shape[1]} queries of a "
                f"{tile_size} x {tile_size} tile are in use, so vehicles may be missed. If the "
                "tile contains that many vehicles, upscale the frames."
            )
            report_diagnostic("note", f"frame {step.frame}", message)

        in_frame = is_centre_in_image(boxes, image.shape[1::-1])
        indices = np.nonzero((scores >= self.model.threshold) & in_frame)
        keep = suppress_seam_duplicates(
            boxes[indices], scores[indices], indices[0], corners + (tile_size - 1) / 2
        )
        tracking_boxes = (outputs.tracking_boxes + shifts)[self._previous_indices]
        self._previous_indices = indices = indices[0][keep], indices[1][keep]
        shapes = None
        if outputs.orientations:
            orientations = Orientations(*(values[indices] for values in outputs.orientations))
            shapes = decode_shapes(orientations, self.network.axis)
        return Detections(
            boxes[indices], scores[indices], outputs.embeddings[indices], shapes, tracking_boxes
        )

    def detect(self, steps: Iterable[Step]) -> Iterator[Detections]:
        """Runs the steps sequentially, and distributes each frame's tiles over the devices."""
        return map(self, steps)

    def create_paper_association(self, options: TrackerOptions) -> BoxAssociation:
        config = self.model.config
        if config["motion"] == "decoder":
            return BoxAssociation(config["heading_weight"], options=options)
        return BoxAssociation(
            config["heading_weight"], self._forecast_boxes, HISTORY_LENGTH, options
        )

    def _run_tiles(self, index: int, images: UInt8[np.ndarray, "n s s 3"]) -> TileOutputs:
        pyramid = _compute_pyramid(self.network, self._params, images)
        # The first frame is its own previous frame.
        state = self._tile_states.get(index) or TileState(
            pyramid, _make_placeholder_queries(self.network, self._params, pyramid)
        )
        outputs, queries = _detect_and_track(self.network, self._params, pyramid, state)
        self._tile_states[index] = TileState(pyramid, queries)
        return outputs

    def _forecast_boxes(
        self, histories: Float[np.ndarray, "tracks 11 6"]
    ) -> Float[np.ndarray, "tracks 5 4"]:
        """Runs the LSTM on batches of a fixed size, so that it compiles once."""
        lstm, track_count = MotionLSTM(self.model.config["motion"] == "bilstm"), len(histories)
        batches = np.ones(
            (track_count // FORECAST_BATCH_SIZE + 1, FORECAST_BATCH_SIZE, *histories.shape[1:])
        )
        batches.reshape(-1, *histories.shape[1:])[:track_count] = histories
        batches[..., 4:] -= batches[..., :1, 4:]  # float32 is too coarse for Unix timestamps
        futures = [_predict_motion(lstm, self._params["motion"], batch) for batch in batches]
        return np.concatenate(futures, dtype=float)[:track_count]


@parallel.jit_on_local_devices
def _compute_pyramid(network: TransTrack, params: Any, images: UInt8[Array, "n s s 3"]) -> Any:
    return network.apply({"params": params}, method=lambda net: net.backbone(images))


@parallel.jit_on_local_devices
def _make_placeholder_queries(network: TransTrack, params: Any, pyramid: Pyramid) -> DecoderOutput:
    outputs: Any = network.apply({"params": params}, pyramid, pyramid, method="detect")
    return jax.tree.map(jnp.ones_like, outputs[0].layers[-1])


@parallel.jit_on_local_devices
def _detect_and_track(
    network: TransTrack, params: Any, pyramid: Pyramid, state: TileState
) -> tuple[TileOutputs, DecoderOutput]:
    def run_network(network: TransTrack) -> tuple[TileOutputs, DecoderOutput]:
        outputs, memory = network.detect(pyramid, state.pyramid)
        last_layer = outputs.layers[-1]
        tracking_boxes = network.track(state.queries, last_layer, memory)[0][-1].boxes
        orientations = outputs.orientations[-1] if outputs.orientations else None
        return TileOutputs(
            last_layer.logits, last_layer.boxes, outputs.embeddings, orientations, tracking_boxes
        ), last_layer

    return nn.apply(run_network, network)({"params": params})


@functools.partial(jax.jit, static_argnames="lstm")
def _predict_motion(lstm: MotionLSTM, params: Any, histories: Float[Array, "tracks 11 6"]) -> Any:
    return lstm.apply({"params": params}, histories)


def compute_tile_corners(shape: tuple[int, ...], tile_size: int) -> Int[np.ndarray, "tiles 2"]:
    """Returns each tile's left and top, for an image of `shape`."""
    max_stride = tile_size - 2 * TILE_MARGIN_PX
    excesses = (max(length - tile_size, 0) for length in shape[1::-1])
    starts = [np.linspace(0, x, math.ceil(x / max_stride) + 1).astype(int) for x in excesses]
    return np.stack(np.meshgrid(*starts), -1).reshape(-1, 2)


def crop_tile(
    image: UInt8[np.ndarray, "h w 3"], corner: Int[np.ndarray, "2"], tile_size: int
) -> UInt8[np.ndarray, "tile tile 3"]:
    crop = image[corner[1] : corner[1] + tile_size, corner[0] : corner[0] + tile_size]
    padded = np.full((tile_size, tile_size, 3), PADDING_COLOR, np.uint8)
    padded[: crop.shape[0], : crop.shape[1]] = crop
    return padded


def suppress_seam_duplicates(
    boxes: Float[np.ndarray, "n 4"],
    scores: Float[np.ndarray, "n"],
    tile_indices: Int[np.ndarray, "n"],
    tile_centres: Float[np.ndarray, "tiles 2"],
) -> Bool[np.ndarray, "n"]:
    """Returns a keep mask: boxes from their nearest tile, with NMS across tiles near a seam."""
    distances = np.abs(get_centres(boxes)[:, None] - tile_centres)
    source_distances = distances[np.arange(len(boxes)), tile_indices]
    keep = (source_distances <= distances.min(1) + 2 * SEAM_TOLERANCE_PX).all(1)
    is_near_seam = (distances <= source_distances[:, None] + 4 * SEAM_TOLERANCE_PX).all(2).sum(
        1
    ) > 1
    seam_rows = np.flatnonzero(keep & is_near_seam)
    seam_rows = seam_rows[np.argsort(-scores[seam_rows], kind="stable")]
    for rank, row in enumerate(seam_rows):
        higher_rows = seam_rows[:rank][
            keep[seam_rows[:rank]] & (tile_indices[seam_rows[:rank]] != tile_indices[row])
        ]
        keep[row] = not (compute_iou(boxes[row], boxes[higher_rows]) > 0.4).any()
    return keep
