"""Tracks from lists of positions, one second apart."""

import numpy as np

from mvbev.analysis.activity import Activity
from mvbev.analysis.site import Site
from mvbev.analysis.summary import Summary
from mvbev.geometry.grid import Area
from mvbev.records import Tracks


def make_rectangle(left, bottom, right, top):
    return np.array([[left, bottom], [right, bottom], [right, top], [left, top]], float)


def make_tracks(*walks):
    """Each walk is a start time, positions, and optionally a class. Its index is its id."""
    lengths = [len(walk[1]) for walk in walks]
    frames = np.concatenate([walk[0] + np.arange(len(walk[1])) for walk in walks])
    paths = [np.array(walk[1], float) for walk in walks]
    columns = {
        "time": frames.astype(float),
        "speed": np.concatenate([np.linalg.norm(np.gradient(x, axis=0), axis=1) for x in paths]),
        "class": np.repeat([walk[2] if len(walk) > 2 else "" for walk in walks], lengths),
    }
    tracks = Tracks(
        frames, np.arange(len(walks)).repeat(lengths), np.concatenate(paths), None, columns
    )
    return tracks.where(frames.argsort(stable=True))


def analyse_walks(*walks, zones=(), lines=(), duration_s=None, gap=(0, 0), **settings):
    """There are no steps within `gap`."""
    site = Site(dict(zones), dict(lines), **{"area": Area((0, 10), (-10, 10))} | settings)
    activity, tracks = Activity(site, max_step_gap_s=3), make_tracks(*walks)
    times = np.arange(duration_s or tracks.frames[-1] + 1)
    activity.add_steps(tracks, times[(times < gap[0]) | (times >= gap[1])])
    activity.end_tracks()
    return Summary.create(activity)
