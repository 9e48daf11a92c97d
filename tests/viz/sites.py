"""The results of made-up walks on a site with awkward names and shapes."""

import dataclasses

import av
import numpy as np

from benchmarks.events import make_scene
from mvbev.jobs.scene_outputs import SceneAnalysis
from tests.analysis.walks import make_rectangle, make_tracks

MARKUP_NAME = '=</script><img src=x onerror="document.title=1"> $a_b$ é'
LONG_NAME = "a_very_long_name_without_any_space_" * 3
ZONES = {
    "L": np.array([(1.0, 1), (11, 1), (11, 2), (3, 2), (3, 7), (1, 7)]),
    "北门": make_rectangle(4, 3, 9, 7),
    LONG_NAME: make_rectangle(4.2, 3.2, 9.2, 7.2),
}
LINES = {"door": np.array([(6.0, -0.3), (6, 8.3)]), MARKUP_NAME: np.array([(10.0, 3), (10, 7)])}
EASTWARD = np.c_[np.arange(3.5, 12), np.full(9, 5)]  # crosses `door` after 2.5 s


def analyse_site(directory, walks, times, **changes):
    """Returns the analysis and the tracks."""
    shapes = {"zones": ZONES, "lines": LINES, "line_directions": {"door": ("out", "in")}}
    scene = dataclasses.replace(make_scene(directory), **shapes | changes)
    analysis, tracks = SceneAnalysis(scene, max_step_gap_s=3), make_tracks(*walks)
    analysis.add_steps(tracks, times)
    analysis.end_tracks()
    return analysis, tracks


def read_frames(path):
    with av.open(path) as video:
        return {x.time: x.to_ndarray(format="rgb24").astype(int) for x in video.decode(video=0)}


def find_color(image, color):
    """Returns the x of each pixel near `color`."""
    return np.nonzero(np.abs(image - color).max(-1) < 45)[1]
