"""The records that the pipeline's stages exchange. Units are metres, seconds and pixels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from mvbev.geometry.cameras import Camera

UNKNOWN_ID = -1
UNCERTAIN_ID = -2  # in model-made labels: a position that is neither positive nor negative
MODEL_LABELLED_COLUMN = "model_labelled"  # the column that marks such labels
CLASS_INDEX = "class_index"  # a column while tracking; -1 where the class is unknown
SHAPE_COLUMNS = ("heading", "length", "breadth")  # the columns of an oriented box

Rows = dict[str, np.ndarray]  # one frame's `places`, its `ids` if it has any, and further columns


def make_shape_columns(shapes: Float[np.ndarray, "n 3"] | None) -> Rows:
    return {} if shapes is None else dict(zip(SHAPE_COLUMNS, shapes.T, strict=True))


class Labels(NamedTuple):
    """All people on the ground in one step. A box is NaN where the person is not visible."""

    ids: Int[np.ndarray, "people"]
    positions: Float[np.ndarray, "people 2"]
    boxes: Float[np.ndarray, "people views 4"]  # left, top, width, height

    def rows(self) -> Rows:
        is_certain = self.ids != UNCERTAIN_ID
        return {"ids": self.ids[is_certain], "places": self.positions[is_certain]}


class Vehicles(NamedTuple):
    """Every vehicle in one aerial image.

    A shape is NaN where only the box is labelled, and a negative heading gives only the axis.
    """

    ids: Int[np.ndarray, "vehicles"]
    boxes: Float[np.ndarray, "vehicles 4"]  # left, top, width, height
    shapes: Float[np.ndarray, "vehicles 3"]  # heading, length, breadth

    def rows(self) -> Rows:
        return {"ids": self.ids, "places": self.boxes, **make_shape_columns(self.shapes)}


@dataclasses.dataclass(frozen=True)
class Step:
    """One time step. `labels` is None if it is unlabelled, and empty if it has no objects."""

    frame: int
    time: float
    images: tuple[UInt8[np.ndarray, "h w 3"], ...]  # RGB
    cameras: tuple[Camera, ...]  # empty for an aerial image
    labels: Labels | Vehicles | None = None
    scale: float | None = None  # metres per pixel of an aerial image, if known


class Detections(NamedTuple):
    places: Float[np.ndarray, "n 2_or_4"]  # x, y on the ground, or left, top, width, height
    scores: Float[np.ndarray, "n"]
    embeddings: Float[np.ndarray, "n d"]  # unit vectors; d is 0 if there are none
    shapes: Float[np.ndarray, "n 3"] | None = None  # heading, length, breadth
    tracking_boxes: Float[np.ndarray, "previous 4"] | None = None  # last step's boxes, propagated
    front_logits: Float[np.ndarray, "n"] | None = None  # that each heading is not reversed
    camera_motion: Float[np.ndarray, "2 3"] | None = None  # from the previous step's pixels
    class_indices: Int[np.ndarray, "n"] | None = None  # -1 where the class is unknown
    heights: Float[np.ndarray, "n"] | None = None  # of people on the ground
    position_covariances: Float[np.ndarray, "n 2 2"] | None = None  # of points
    is_at_view_edge: Bool[np.ndarray, "n"] | None = None  # near floor that no camera sees
    tracklet_ids: Int[np.ndarray, "n"] | None = None  # equal where the detector followed one object

    def where(self, selection: Bool[np.ndarray, "n"] | slice) -> "Detections":
        fields, step_fields = self._asdict(), ("tracking_boxes", "camera_motion")
        return self._replace(
            **{k: x[selection] for k, x in fields.items() if x is not None and k not in step_fields}
        )

    def rows(self) -> Rows:
        return {"places": self.places, "score": self.scores, **make_shape_columns(self.shapes)}


class Tracked(NamedTuple):
    """The tracks that are reported in one step."""

    ids: Int[np.ndarray, "n"]
    places: Float[np.ndarray, "n 2_or_4"]
    columns: Rows  # time and score, then speed on the ground, or an oriented box's shape
    embeddings: Float[np.ndarray, "n d"]  # of their last detections
    camera_motion: Float[np.ndarray, "2 3"] | None = None  # if estimated from the boxes alone
    link_cues: Rows | None = None  # further columns, which only refinement reads

    def rows(self) -> Rows:
        return {"ids": self.ids, "places": self.places, **self.columns}


@dataclasses.dataclass(frozen=True)
class Tracks:
    """A sequence's tracks, labels or detections: one row per object and frame, sorted by frame."""

    frames: Int[np.ndarray, "rows"]
    ids: Int[np.ndarray, "rows"]
    places: Float[np.ndarray, "rows 2_or_4"]  # x, y on the ground, or left, top, width, height
    listed_frames: Int[np.ndarray, "frames"] | None  # empty ones too; None stands for every frame
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_frames(cls, frames: Mapping[int, Rows]) -> "Tracks":
        """With no frames, returns an empty sequence of points."""
        if not frames:
            no_rows = np.zeros(0, int)
            return cls(no_rows, no_rows, np.zeros((0, 2)), no_rows)
        listed = sorted(frames)
        frame_numbers = np.repeat(listed, [len(frames[frame]["places"]) for frame in listed])
        columns = {
            name: np.concatenate([frames[frame][name] for frame in listed])
            for name in frames[listed[0]]
        }
        ids = columns.pop("ids", np.full(len(frame_numbers), UNKNOWN_ID))
        return cls(frame_numbers, ids, columns.pop("places"), np.array(listed), columns)

    @classmethod
    def concatenate(cls, chunks: Sequence["Tracks"]) -> "Tracks":
        """Joins consecutive chunks of one sequence."""
        listed = [x.listed_frames for x in chunks if x.listed_frames is not None]
        chunk_count, chunks = len(chunks), [x for x in chunks if len(x.ids)] or chunks[:1]
        return cls(
            np.concatenate([chunk.frames for chunk in chunks]),
            np.concatenate([chunk.ids for chunk in chunks]),
            np.concatenate([chunk.places for chunk in chunks]),
            np.concatenate(listed) if len(listed) == chunk_count else None,
            {name: np.concatenate([x.columns[name] for x in chunks]) for name in chunks[0].columns},
        )

    @property
    def are_boxes(self) -> bool:
        return self.places.shape[1] == 4

    @property
    def shapes(self) -> Float[np.ndarray, "rows 3"]:
        """NaN where unknown."""
        unknown = np.full(len(self.ids), np.nan)
        return np.stack([self.columns.get(name, unknown) for name in SHAPE_COLUMNS], -1)

    @property
    def ground_positions(self) -> Float[np.ndarray, "rows 2"]:
        """In metres. For aerial boxes, these are the `x` and `y` columns."""
        return np.c_[self.columns["x"], self.columns["y"]] if self.are_boxes else self.places

    @property
    def steps(self) -> Int[np.ndarray, "rows"]:
        """Each row's index in `listed_frames`."""
        assert self.listed_frames is not None
        return self.listed_frames.searchsorted(self.frames)

    def get_frame_slice(self, frame: int) -> slice:
        return slice(*self.frames.searchsorted([frame, frame + 1]))

    def where(
        self, selection: Bool[np.ndarray, "rows"] | Int[np.ndarray, "selected"] | slice
    ) -> "Tracks":
        return Tracks(
            self.frames[selection],
            self.ids[selection],
            self.places[selection],
            self.listed_frames,
            {name: values[selection] for name, values in self.columns.items()},
        )
