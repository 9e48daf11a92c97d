import av
import numpy as np
import pytest

from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.geometry.grid import Area
from mvbev.metrics.scores import count_tracks, find_tracking_errors
from mvbev.records import Step, Tracks
from mvbev.viz.bev import plot_trajectories
from mvbev.viz.drawing import ERROR_STYLES, get_track_color
from mvbev.viz.video import draw, write_video

TIMES = [100, 100.4, 101.1]


def make_tracks(*frames):
    """Each frame maps ids to left edges."""
    return Tracks.from_frames(
        {
            frame: {
                "ids": np.array(list(lefts)),
                "places": np.array([(left, 40.0, 60, 40) for left in lefts.values()]),
                "time": np.full(len(lefts), TIMES[frame]),
            }
            for frame, lefts in enumerate(frames)
        }
    )


LABELS = make_tracks({1: 10, 2: 110}, {1: 10, 2: 110}, {1: 10})
TRACKS = make_tracks({7: 10, 8: 110}, {9: 10, 3: 230}, {9: 10})
STEPS = [
    Step(n, time, (np.full((101, 321, 3), 128, np.uint8),), ()) for n, time in enumerate(TIMES)
]


def find_color_columns(image, color):
    return np.nonzero((image[:101] == color).all(-1))[1]


def test_each_error_type_is_marked_at_its_position_and_frame():
    errors = find_tracking_errors(LABELS, TRACKS)
    images = [draw(step, TRACKS, errors=errors) for step in STEPS]
    for (_, color), expected_x in zip(ERROR_STYLES.values(), (140, 260, 40), strict=True):
        assert find_color_columns(images[1], color).mean() == pytest.approx(expected_x, abs=1.5)
        assert not len(find_color_columns(images[0], color)) and not len(
            find_color_columns(images[2], color)
        )
    assert all(len(find_color_columns(image, get_track_color(9))) > 100 for image in images[1:])


@pytest.mark.parametrize("seed", range(5))
def test_errors_match_mota_counts(seed):
    rng = np.random.default_rng(seed)
    labels, tracks = (
        Tracks.from_frames(
            {
                n: {"ids": rng.permutation(6)[:4], "places": rng.uniform(0, 3, (4, 2))}
                for n in frames
            }
        )
        for frames in (range(0, 30, 2), range(30))
    )
    labels.ids[0] = -1
    counts = count_tracks(labels, tracks)
    error_counts = [len(rows.ids) for rows in find_tracking_errors(labels, tracks)]
    assert min(error_counts) > 0 and error_counts == [
        counts["fn"],
        counts["fp"],
        counts["id_switches"],
    ]


def test_video_is_h264_in_real_time_at_odd_sizes(tmp_path):
    write_video(tmp_path / "a: b.mp4", STEPS, TRACKS)
    with (tmp_path / "a: b.mp4").open("rb") as file, av.open(file) as video:
        frames, codec = list(video.decode(video=0)), video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.4, 1.1])
    for frame, step in zip(frames, STEPS, strict=True):
        difference = frame.to_ndarray(format="rgb24")[:101, :321] - draw(step, TRACKS).astype(int)
        assert np.abs(difference).mean() < 4


def test_shading_counts_the_cameras_covering_each_cell():
    cameras = [make_look_at_camera(np.array([x, -2, 3]), np.array([x, 1, 0])) for x in (0, 3)]
    tracks = Tracks.from_frames({0: {"ids": np.array([4]), "places": np.array([[1.0, 2]])}})
    axes = plot_trajectories(cameras, tracks, Area((-10, 10), (0, 5))).axes[0]
    row = axes.images[0].get_array()[15]  # at y = 1, and 15 cells a metre
    assert [row[int(15 * (x + 10))] for x in (-8, -1, 1.5, 4, 9)] == [0, 1, 2, 1, 0]
    assert axes.collections[-1].get_offsets().tolist() == [[1, 2]]
