import numpy as np
import pytest

from mvbev.readers import mapped_tracks
from mvbev.readers.track_files import format_tracks, write_tracks
from mvbev.records import Tracks


@pytest.mark.parametrize("chunk_row_count", [7, 1000])
def test_stored_chunks_equal_the_whole_sequence(tmp_path, monkeypatch, chunk_row_count):
    monkeypatch.setattr(mapped_tracks, "CHUNK_ROW_COUNT", chunk_row_count)
    rng = np.random.default_rng(0)
    frames = {
        frame: {
            "ids": np.arange(count),
            "places": rng.random((count, 4)),
            "class": np.array(["car", "truck"])[rng.integers(2, size=count)],
        }
        for frame, count in enumerate(rng.integers(5, size=50))
    }
    expected = Tracks.from_frames(frames)
    chunks = (Tracks.from_frames({frame: rows}) for frame, rows in frames.items())
    tracks = mapped_tracks.store_tracks(chunks, tmp_path)
    np.testing.assert_equal(vars(tracks), vars(expected))
    assert not list(tmp_path.iterdir())
    write_tracks(tmp_path / "tracks.csv", tracks)
    assert (tmp_path / "tracks.csv").read_bytes() == format_tracks(expected)
