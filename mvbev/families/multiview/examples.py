"""Training examples for the multi-view model."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from ml_collections import ConfigDict

from mvbev.datasets.recording import Recording
from mvbev.errors import InputError
from mvbev.families.multiview.loss import Targets
from mvbev.families.multiview.network import COMPACT_STRIDE, STRIDE, Views
from mvbev.families.multiview.views import compute_view_sizes, stack_views
from mvbev.geometry import boxes
from mvbev.geometry.cameras import Array, Camera, scale_pixels
from mvbev.geometry.grid import Area, Grid
from mvbev.geometry.oriented import make_unit_vectors
from mvbev.readers.images import resize_view
from mvbev.records import UNCERTAIN_ID, UNKNOWN_ID, Labels, Step
from mvbev.training.augmentation import sample_color_transform

MAX_CELLS = 4_000_000
UNCERTAIN_RADIUS_M = 0.6
MAX_RIG_SHIFT_M = 0.5
RIG_ROTATION_STD_DEG = 35  # for a square area; reduced for an elongated one, to stay on the grid


@dataclasses.dataclass(frozen=True)
class ExampleMaker:
    """Converts a labelled step to augmented arrays of fixed shapes."""

    config: ConfigDict
    area: Area
    grid: Grid
    classes: dict[int, int]  # the class index of each training ID
    max_people: int

    @classmethod
    def create(cls, config: ConfigDict, recording: Recording, frames: list[int]) -> "ExampleMaker":
        ids = [labels.ids for frame in frames if (labels := recording.labels[frame])]
        known_ids = np.setdiff1d(np.concatenate(ids), (UNKNOWN_ID, UNCERTAIN_ID)).tolist()
        grid = Grid.covering(
            recording.area.expand(MAX_RIG_SHIFT_M * config.get("move_rig", 0)), config.cell
        )
        if grid.columns * grid.rows > MAX_CELLS:
            raise InputError(
                f"A grid of {grid.columns} x {grid.rows} cells exceeds the limit of {MAX_CELLS:,}. "
                "Increase --config.cell, which is in metres."
            )
        classes = {person_id: index for index, person_id in enumerate(known_ids)}
        return cls(config, recording.area, grid, classes, max(1, *map(len, ids)))

    def __call__(self, step: Step, rng: np.random.Generator) -> tuple[Views, Targets]:
        assert isinstance(step.labels, Labels)
        ids, positions, person_boxes = step.labels
        (origin, rotation), is_certain = self._sample_grid_pose(rng), ids != UNCERTAIN_ID
        config, area, grid = self.config, self.area, self.grid
        stride = COMPACT_STRIDE if config.model.get("compact") else STRIDE
        views, image_centres, in_image = [], [], []
        sizes = compute_view_sizes(step, config.image_size, config.get("keep_aspect_ratio", False))
        box_centres = boxes.get_centres(person_boxes).swapaxes(0, 1)
        for view in zip(step.images, step.cameras, box_centres, sizes, strict=True):
            image, camera, centres = zoom_and_crop(*view, config.zoom, rng)
            if config.get("recolour"):
                image = cv2.transform(image, sample_color_transform(rng))
                if rng.random() < 0.5:
                    image, camera, centres = mirror_view(image, camera, centres)
            views.append((image, camera.shift_origin(origin).rotate_world(rotation)))
            in_image.append(
                self._pad_rows(camera.contains(centres) & is_certain & (camera.fold_radius > 0))
            )
            image_centres.append(self._pad_rows(scale_pixels(np.nan_to_num(centres), 1 / stride)))
        if dropout := config.get("view_dropout"):
            for index in rng.permutation(len(views))[1:]:  # keeps at least one view
                if rng.random() < dropout:
                    views[index] = views[index][0], views[index][1].disable_view()

        cells = grid.cells_from_metres((positions - origin) @ rotation.T)
        on_grid = ((cells > -1) & (cells < (grid.columns, grid.rows))).all(1)
        cell_positions = grid.centres() @ rotation + origin
        uncertain_distances = np.linalg.norm(
            cell_positions[:, :, None] - positions[~is_certain], axis=-1
        )
        targets = Targets(
            classes=self._pad_rows(np.array([self.classes.get(i, -1) for i in ids], np.int32)),
            ground_centres=self._pad_rows(cells).astype(np.float32),
            on_ground=self._pad_rows(on_grid & is_certain),
            image_centres=np.stack(image_centres, dtype=np.float32),
            in_image=np.stack(in_image),
            labelled=area.contains(cell_positions)
            & (uncertain_distances > UNCERTAIN_RADIUS_M).all(-1),
        )
        return stack_views(views, np.zeros(2)), targets

    def _sample_grid_pose(
        self, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "2"], Float[np.ndarray, "2 2"]]:
        """Returns the grid's origin in the world, and the rotation from world to grid axes."""
        if not self.config.get("move_rig"):
            return self.area.corner, np.eye(2)
        size = self.area.extent + 2 * MAX_RIG_SHIFT_M
        angle = 180 * rng.integers(2) + rng.normal(
            0, RIG_ROTATION_STD_DEG * size.min() / size.max()
        )
        rotation = make_unit_vectors(angle + np.array([0, 90])).T * [rng.choice([-1, 1]), 1]
        centre = (
            self.area.corner
            + self.area.extent / 2
            + rng.uniform(-MAX_RIG_SHIFT_M, MAX_RIG_SHIFT_M, 2)
        )
        return centre - size / 2 @ rotation, rotation

    def _pad_rows(self, rows: Array) -> Array:
        return np.pad(rows, [(0, self.max_people - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def zoom_and_crop(
    image: UInt8[np.ndarray, "h w 3"],
    camera: Camera,
    pixels: Float[np.ndarray, "n 2"],
    size: Sequence[int],
    zoom: Sequence[float],
    rng: np.random.Generator,
) -> tuple[UInt8[np.ndarray, "h2 w2 3"], Camera, Float[np.ndarray, "n 2"]]:
    """Returns a view of `size`. The black border of a zoomed-out image is outside `window`."""
    zoomed_size = np.rint(np.multiply(size, rng.uniform(zoom[0], zoom[1]))).astype(int)
    shift = np.rint(rng.uniform(size=2) * (size - zoomed_size))
    pixels = scale_pixels(pixels, zoomed_size / image.shape[1::-1], shift)
    image, camera = resize_view(image, camera, zoomed_size.tolist())
    image = cv2.warpAffine(image, np.c_[np.eye(2), shift], tuple(size), flags=cv2.INTER_NEAREST)
    camera = camera.rescale(np.ones(2), shift)
    return image, camera._replace(window=camera.window.clip(-0.5, np.subtract(size, 0.5))), pixels


def mirror_view(
    image: UInt8[np.ndarray, "h w 3"], camera: Camera, pixels: Float[np.ndarray, "n 2"]
) -> tuple[UInt8[np.ndarray, "h w 3"], Camera, Float[np.ndarray, "n 2"]]:
    scale, shift = np.array([-1, 1]), np.array([image.shape[1], 0])
    return cv2.flip(image, 1), camera.rescale(scale, shift), scale_pixels(pixels, scale, shift)
