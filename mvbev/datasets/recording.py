"""The records that dataset readers return, and their fingerprints."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area, Floor
from mvbev.records import Labels, Vehicles

Fingerprints = list[str]  # the local one, then the portable one


@dataclasses.dataclass(frozen=True)
class Recording:
    """Calibrated cameras and their labels. Images are loaded or rendered lazily."""

    cameras: tuple[Camera, ...]
    area: Area
    fps: float  # rate of the frame numbers; a step may span several
    labels: dict[int, Labels | None]  # by each step's frame number, in order
    first_test_frame: int
    encoded_images: Callable[[int], list[bytes]]  # by frame number; one per camera
    image_files: tuple[Path, ...] = ()  # empty if rendered
    settings: tuple = ()  # other numbers that the fingerprint must cover
    is_model_labelled: bool = False
    times: Mapping[int, float] | None = None  # seconds by frame number; default frame / fps
    stored_fingerprints: Fingerprints | None = None  # set by `from_dict`

    def to_dict(self) -> dict[str, Any]:
        """Returns all but the images, as JSON values and arrays."""
        return {
            "cameras": self.cameras,
            "area": self.area,
            "ignored": self.area.ignored if isinstance(self.area, Floor) else None,
            "fps": self.fps,
            "steps": [(frame, self.get_time(frame), x) for frame, x in self.labels.items()],
            "first_test_frame": self.first_test_frame,
            "is_model_labelled": self.is_model_labelled,
            "fingerprints": _list_fingerprints(self),
        }

    @classmethod
    def from_dict(
        cls, values: dict[str, Any], encoded_images: Callable[[int], list[bytes]]
    ) -> "Recording":
        area = Area(*map(tuple, values["area"]))
        if values["ignored"] is not None:
            area = Floor(*area)
            area.ignored = tuple(map(np.array, values["ignored"]))
        shapes = (2,), (len(values["cameras"]), 4)
        return cls(
            tuple(Camera(*map(np.array, camera)) for camera in values["cameras"]),
            area,
            values["fps"],
            {frame: x and Labels(*_make_arrays(x, shapes)) for frame, _, x in values["steps"]},
            values["first_test_frame"],
            encoded_images,
            is_model_labelled=values["is_model_labelled"],
            times={frame: time for frame, time, _ in values["steps"]},
            stored_fingerprints=values["fingerprints"],
        )

    def get_time(self, frame: int) -> float:
        return frame / self.fps if self.times is None else self.times[frame]

    def frames(self, split: str) -> list[int]:
        return [
            frame for frame in self.labels if (frame >= self.first_test_frame) == (split == "test")
        ]

    def get_fingerprint(self, *, portable: bool) -> str:
        """Hashes the recording without reading images. `portable` ignores modification times."""
        if self.stored_fingerprints:
            return self.stored_fingerprints[portable]
        values: list = [*self.area, self.fps, self.first_test_frame, *self.settings]
        values += [field for camera in self.cameras for field in camera]
        values += [x for frame, labels in self.labels.items() for x in (frame, *(labels or ()))]
        details = [(self.get_time(frame), x is None) for frame, x in self.labels.items()]
        return compute_fingerprint(values, details, self.image_files, portable=portable)


def _list_fingerprints(recording: "Recording | Flights") -> Fingerprints:
    return [recording.get_fingerprint(portable=portable) for portable in (False, True)]


def _make_arrays(labels: list[list], row_shapes: tuple[tuple[int, ...], ...]) -> list[np.ndarray]:
    """Converts the ids, and then fields with `row_shapes`, which an empty list does not show."""
    ids, *fields = labels
    pairs = zip(fields, row_shapes, strict=True)
    return [np.array(ids, int), *(np.array(x, float).reshape(-1, *shape) for x, shape in pairs)]


def compute_fingerprint(
    values: list, details: list, files: tuple[Path, ...], *, portable: bool
) -> str:
    """Workdirs store the `portable` fingerprint, so its inputs must never change.

    The other names the prepared dataset, and also covers `details`, shapes, NaN and file names.
    """
    stats = [(stat.st_size, 0 if portable else stat.st_mtime_ns) for stat in map(Path.stat, files)]
    numbers = np.concatenate([np.ravel(value) for value in values + stats])
    if portable:  # the last bits of a calibration differ between machines, as does the sign of 0
        numbers = numbers.round(4) + 0.0
    digest = hashlib.sha256(np.nan_to_num(numbers).tobytes())
    if not portable:
        digest.update(np.isnan(numbers).tobytes())
        digest.update(repr([details, [*map(np.shape, values)], [x.name for x in files]]).encode())
    return digest.hexdigest()[:16]


class Shot(NamedTuple):
    """One frame. Its image is loaded or rendered lazily."""

    sequence: str
    split: str
    frame: int
    time: float
    scale: float | None  # metres per pixel
    labels: Vehicles | None
    encoded_image: Callable[[], bytes]
    classes: tuple[str, ...] = ()  # each label's class name, or ""; empty if none has one


@dataclasses.dataclass(frozen=True)
class Flights:
    shots: tuple[Shot, ...]  # sorted by sequence, then by frame
    image_files: tuple[Path, ...] = ()  # empty if rendered
    settings: tuple = ()  # other numbers that the fingerprint must cover
    stored_fingerprints: Fingerprints | None = None  # set by `from_dict`

    def to_dict(self) -> dict[str, Any]:
        """Returns all but the images, as JSON values and arrays."""
        shots = [shot._asdict() | {"encoded_image": None} for shot in self.shots]
        return {"shots": shots, "fingerprints": _list_fingerprints(self)}

    @classmethod
    def from_dict(cls, values: dict[str, Any], encoded_image: Callable[[int], bytes]) -> "Flights":
        """`encoded_image` takes an index into `shots`."""
        shots = (
            Shot(**shot)._replace(
                labels=shot["labels"] and Vehicles(*_make_arrays(shot["labels"], ((4,), (3,)))),
                encoded_image=functools.partial(encoded_image, index),
                classes=tuple(shot["classes"]),
            )
            for index, shot in enumerate(values["shots"])
        )
        return cls(tuple(shots), stored_fingerprints=values["fingerprints"])

    def frames(self, split: str) -> list[int]:
        """Returns indices into `shots`, because frame numbers repeat across sequences."""
        return [index for index, shot in enumerate(self.shots) if shot.split == split]

    def get_fingerprint(self, *, portable: bool) -> str:
        if self.stored_fingerprints:
            return self.stored_fingerprints[portable]
        values = list(self.settings)
        for shot in self.shots:
            values += [list(shot.sequence.encode()), shot.frame, shot.time, shot.scale or 0]
            values += shot.labels or ()
        details = [(shot.split, shot.labels is None, *shot.classes) for shot in self.shots]
        return compute_fingerprint(values, details, self.image_files, portable=portable)
