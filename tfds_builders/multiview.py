"""The multi-camera datasets. A class's name, in snake case, is the dataset's."""

from collections.abc import Sequence
from typing import Any

import grain
import numpy as np
import tensorflow_datasets as tfds

from mvbev.datasets import multi_camera, rendered_scenes
from mvbev.datasets.recording import Recording
from mvbev.geometry.cameras import Camera, stack_cameras
from mvbev.readers.images import decode_image
from mvbev.records import Labels, Step
from mvbev.scenes.datasets import read_camera_scene
from mvbev.tfds_builders.base import (
    RENDERED_LICENSE,
    Example,
    ExampleLoader,
    SceneFileMixin,
    StepBuilder,
    make_float_feature,
)


class RecordingBuilder(StepBuilder, skip_registration=True):  # type: ignore[call-arg]
    recording: Recording

    def steps(self, frames: Sequence[int], views: Sequence[int]) -> grain.MapDataset[Step]:
        """Returns the steps at `frames`, with the images of `views`, which count from 0."""
        load_example = self._open_examples()
        return grain.MapDataset.source(frames).map(
            lambda frame: _decode_step(load_example(frame), views)
        )

    def _restore_recording(self, values: dict[str, Any], load_example: ExampleLoader) -> Recording:
        names = [f"C{view + 1}" for view in range(len(values["cameras"]))]
        return Recording.from_dict(
            values, lambda frame: list(map(load_example(frame)["images"].get, names))
        )

    def _make_image_decoders(self) -> dict[str, Any]:
        return {"images": {x: tfds.decode.SkipDecoding() for x in self._make_features()["images"]}}

    def _make_features(self) -> dict[str, Any]:
        views, cameras = (
            len(self.recording.cameras),
            stack_cameras(self.recording.cameras)._asdict(),
        )
        return {
            "images": {f"C{view + 1}": tfds.features.Image() for view in range(views)},
            "cameras": {name: make_float_feature(*value.shape) for name, value in cameras.items()},
            "positions": make_float_feature(None, 2),
            "boxes": make_float_feature(None, views, 4),
        }

    def _make_example(self, frame: int) -> Example:
        recording = self.recording
        labels, views = recording.labels[frame], len(recording.cameras)
        empty_labels = Labels(np.zeros(0, int), np.zeros((0, 2)), np.zeros((0, views, 4)))
        return {
            "frame": frame,
            "time": recording.get_time(frame),
            "images": {
                f"C{n}": image for n, image in enumerate(recording.encoded_images(frame), 1)
            },
            "cameras": stack_cameras(recording.cameras)._asdict(),
            "labelled": labels is not None,
            **(labels or empty_labels)._asdict(),
        }


class Wildtrack(RecordingBuilder):
    """WILDTRACK (Chavdarova et al., EPFL and ETH): 7 cameras over 12 x 36 m."""

    read_directory = staticmethod(multi_camera.read_wildtrack)
    homepage = "https://www.epfl.ch/labs/cvlab/data/data-wildtrack/"
    license = "EPFL's terms for research use. See the homepage."
    citation = """@inproceedings{chavdarova2018wildtrack,
      author = {Chavdarova, T. and Baqu{\\'e}, P. and Bouquet, S. and Maksai, A. and Jose, C. and
        Bagautdinov, T. and Lettry, L. and Fua, P. and Van Gool, L. and Fleuret, F.},
      title = {{WILDTRACK}: A Multi-camera {HD} Dataset for Dense Unscripted Pedestrian Detection},
      booktitle = {IEEE/CVF Conference on Computer Vision and Pattern Recognition},
      pages = {5030--5039},
      year = {2018}
    }"""


class Multiviewx(RecordingBuilder):
    """MultiviewX (Hou et al.): 6 cameras over 25 x 16 m, made in a game engine."""

    read_directory = staticmethod(multi_camera.read_multiviewx)
    homepage = "https://github.com/hou-yz/MultiviewX"
    license = "Its authors' terms. See the homepage."
    citation = """@inproceedings{hou2020multiview,
      author = {Hou, Y. and Zheng, L. and Gould, S.},
      title = {Multiview Detection with Feature Perspective Transformation},
      booktitle = {European Conference on Computer Vision},
      pages = {1--18},
      year = {2020}
    }"""


class Terrace(RecordingBuilder):
    """Terrace (Fleuret et al., EPFL), with 3DROM's labels: 4 cameras over 7.5 x 11 m."""

    read_directory = staticmethod(multi_camera.read_terrace)
    homepage = "https://www.epfl.ch/labs/cvlab/data/data-pom-index-php/"
    license = "EPFL's terms for research use. See the homepage."
    citation = """@article{fleuret2008multicamera,
      author = {Fleuret, F. and Berclaz, J. and Lengagne, R. and Fua, P.},
      title = {Multicamera People Tracking with a Probabilistic Occupancy Map},
      journal = {IEEE Transactions on Pattern Analysis and Machine Intelligence},
      year = {2008}
    }
    @inproceedings{qiu2022occlusion,
      author = {Qiu, R. and Xu, M. and Yan, Y. and Smith, J. S. and Yang, X.},
      title = {{3D} Random Occlusion and Multi-Layer Projection for Deep Multi-Camera Pedestrian
        Localization},
      booktitle = {European Conference on Computer Vision},
      year = {2022}
    }"""


class WildtrackTwin(RecordingBuilder):
    """Rendered people on WILDTRACK's real calibration and trajectories."""

    read_directory = staticmethod(rendered_scenes.make_wildtrack_twin)
    is_rendered = True
    homepage, license, citation = Wildtrack.homepage, Wildtrack.license, Wildtrack.citation


class Demo(RecordingBuilder):
    """The built-in rendered scene: 4 cameras over 8 x 6.4 m."""

    render = staticmethod(rendered_scenes.make_demo_scene)
    is_rendered = True
    license = RENDERED_LICENSE


class Scene(SceneFileMixin, RecordingBuilder):
    """A user's cameras and labels."""

    read_scene = staticmethod(read_camera_scene)


def _decode_step(example: Example, views: Sequence[int]) -> Step:
    frame, cameras = int(example["frame"]), example["cameras"]
    labels = Labels(example["ids"], example["positions"], example["boxes"][:, list(views)])
    return Step(
        frame,
        float(example["time"]),
        tuple(decode_image(example["images"][f"C{v + 1}"], f"Frame {frame}") for v in views),
        tuple(Camera(**{name: cameras[name][view] for name in cameras}) for view in views),
        labels if example["labelled"] else None,
    )
