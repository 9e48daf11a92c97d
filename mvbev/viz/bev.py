"""Bird's-eye plots of the cameras' overlap and of trajectories, for an evaluation."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from mvbev.geometry.cameras import Camera, make_pixel_grid
from mvbev.geometry.grid import Area
from mvbev.records import Tracks
from mvbev.viz.drawing import get_track_color

GRID_CELL_COUNT = 300  # along the floor's longer side


def create_bev_figure(area: Area) -> tuple[Figure, Axes]:
    size = (5.5 * area.extent / area.extent.max()).clip(2.5) + np.array([1.5, 0.7])
    figure = Figure(figsize=size, dpi=110, layout="compressed")
    axes = figure.add_subplot(xlabel="x (m)", ylabel="y (m)", aspect=1, xlim=area.x, ylim=area.y)
    return figure, axes


def plot_trajectories(cameras: Sequence[Camera], tracks: Tracks, area: Area) -> Figure:
    """Plots `tracks` over the cameras' overlap, as in the paper's Figure 4."""
    figure, axes = create_bev_figure(area)
    shade_overlap(axes, cameras, area)
    _draw_paths(axes, tracks)
    return figure


def shade_overlap(axes: Axes, cameras: Sequence[Camera], area: Area) -> None:
    grid_size = _compute_grid_size(area)
    centres = area.corner + (make_pixel_grid(*grid_size) + 0.5) * area.extent / grid_size
    camera_counts = sum(
        camera.project(np.pad(centres, [(0, 0), (0, 0), (0, 1)]))[1] for camera in cameras
    )
    colormap = ListedColormap(colormaps["gray"](np.linspace(0.5, 1, len(cameras) + 1)))
    shading = axes.imshow(
        camera_counts,
        colormap,
        origin="lower",
        extent=(*area.x, *area.y),
        clim=(-0.5, len(cameras) + 0.5),
    )
    axes.figure.colorbar(
        shading,
        label="cameras that see the floor",
        ticks=range(0, len(cameras) + 1, len(cameras) // 10 + 1),
    )


def _draw_paths(axes: Axes, tracks: Tracks) -> None:
    """Marks the end of each path with a dot."""
    ids, counts = np.unique(tracks.ids, return_counts=True)
    positions = tracks.places[tracks.ids.argsort(stable=True)]
    colors = np.reshape([get_track_color(track_id) for track_id in ids], (-1, 3)) / 255
    lines = np.split(positions, counts.cumsum())[:-1]
    alpha = np.clip(100 / max(len(ids), 1), 0.25, 1)
    axes.add_collection(LineCollection(lines, colors=colors, linewidths=1.2, alpha=alpha), False)
    x, y = positions[counts.cumsum() - 1].T
    axes.scatter(x, y, s=12, c=colors, alpha=alpha)


def _compute_grid_size(area: Area) -> np.ndarray:
    return np.ceil(GRID_CELL_COUNT * area.extent / area.extent.max()).astype(int)
