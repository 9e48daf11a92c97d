"""The aerial datasets. A class's name, in snake case, is the dataset's."""

from collections.abc import Sequence
from typing import Any

import grain
import numpy as np
import tensorflow_datasets as tfds

from mvbev.datasets.drone import read_drone_data
from mvbev.datasets.kit_ais import read_kit_ais
from mvbev.datasets.recording import Flights
from mvbev.datasets.roads import make_road_scene
from mvbev.readers.images import decode_image
from mvbev.records import Step, Vehicles
from mvbev.scenes.datasets import read_aerial_scene
from mvbev.tfds_builders.base import (
    RENDERED_LICENSE,
    Example,
    ExampleLoader,
    SceneFileMixin,
    StepBuilder,
    make_float_feature,
)


class FlightsBuilder(StepBuilder, skip_registration=True):  # type: ignore[call-arg]
    recording: Flights

    def sequences(self, frames: Sequence[int]) -> dict[str, grain.MapDataset[Step]]:
        """Returns the steps at these indices of `recording.shots`, by sequence name."""
        load_example = self._open_examples()
        groups: dict[str, list[int]] = {}
        for frame in frames:
            groups.setdefault(self.recording.shots[frame].sequence, []).append(frame)
        return {
            name: grain.MapDataset.source(group).map(
                lambda frame: _decode_step(load_example(frame))
            )
            for name, group in groups.items()
        }

    def _restore_recording(self, values: dict[str, Any], load_example: ExampleLoader) -> Flights:
        return Flights.from_dict(values, lambda frame: load_example(frame)["image"])

    def _make_image_decoders(self) -> dict[str, Any]:
        return {"image": tfds.decode.SkipDecoding()}

    def _make_features(self) -> dict[str, Any]:
        return {
            "sequence": tfds.features.Text(),
            "image": tfds.features.Image(),
            "scale": make_float_feature(),
            "boxes": make_float_feature(None, 4),
            "shapes": make_float_feature(None, 3),
        }

    def _make_example(self, frame: int) -> Example:
        shot = self.recording.shots[frame]
        empty_labels = Vehicles(np.zeros(0, int), np.zeros((0, 4)), np.zeros((0, 3)))
        return {
            "sequence": shot.sequence,
            "frame": shot.frame,
            "time": shot.time,
            "image": shot.encoded_image(),
            "scale": shot.scale or np.nan,
            "labelled": shot.labels is not None,
            **(shot.labels or empty_labels)._asdict(),
        }


class KitAis(FlightsBuilder):
    """The KIT AIS vehicle sequences (KIT IPF, with images by DLR; CC BY 3.0)."""

    read_directory = staticmethod(read_kit_ais)
    homepage = "https://www.ipf.kit.edu/downloads_data_set_AIS_vehicle_tracking.php"
    license = "CC BY 3.0"
    citation = """@misc{kit_ais,
      author = {{Karlsruhe Institute of Technology, IPF} and {German Aerospace Center (DLR)}},
      title = {{KIT AIS} Data Set}
    }"""


class Drone(FlightsBuilder):
    """The packaged weights' training data: KIT AIS, Songdo Vision, DRIFT and OpenAerialMap."""

    read_directory = staticmethod(read_drone_data)
    homepage = "docs/drone.md, in mvbev's repository"
    license = "CC BY 3.0 (KIT AIS) and CC BY 4.0. mvbev/weights/README.md has the credits."
    citation = KitAis.citation


class Roads(FlightsBuilder):
    """The built-in rendered crossroads."""

    render = staticmethod(make_road_scene)
    is_rendered = True
    license = RENDERED_LICENSE


class AerialScene(SceneFileMixin, FlightsBuilder):
    """A user's labelled flight, or stills."""

    read_scene = staticmethod(read_aerial_scene)


def _decode_step(example: Example) -> Step:
    frame, scale = int(example["frame"]), float(example["scale"])
    return Step(
        frame,
        float(example["time"]),
        (decode_image(example["image"], f"Frame {frame}"),),
        (),
        Vehicles(*(example[name] for name in Vehicles._fields)) if example["labelled"] else None,
        None if np.isnan(scale) else scale,
    )
