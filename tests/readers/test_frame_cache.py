"""Seeking and cached frame times give the frames of a plain decode from the start."""

import dataclasses

import numpy as np
import pytest

from mvbev.diagnostics import collect_diagnostics
from mvbev.readers import frame_cache, video
from mvbev.readers.footage import VideoSource
from tests.readers.recordings import find_packet_positions, read_frames, read_index, write_video

VARIABLE_TIMES = np.random.default_rng(0).uniform(0.07, 0.3, 60).cumsum()


@pytest.fixture
def decoded_frames(monkeypatch):
    frames, decode_frames = [], video._Decoder.decode_frames

    def record_frames(decoder):
        for item in decode_frames(decoder):
            frames.append(item[0])
            yield item

    monkeypatch.setattr(video._Decoder, "decode_frames", record_frames)
    monkeypatch.setattr(frame_cache, "FRAMES_PER_RECORD", 8)
    monkeypatch.setattr(frame_cache, "MIN_SEEK_S", 1)
    return frames


@pytest.mark.parametrize(
    ("name", "settings", "can_seek"),
    [
        ("v.mp4", {}, True),
        ("v.mp4", {"options": {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}}, True),
        ("v.mp4", {"times": VARIABLE_TIMES}, True),
        ("v.mkv", {}, True),
        ("v.ts", {}, True),
        ("v.avi", {"codec": "mjpeg"}, False),
    ],
)
def test_skipping_changes_no_number_time_or_image(
    tmp_path, decoded_frames, name, settings, can_seek
):
    path = write_video(tmp_path / name, **settings)
    expected = list(zip(*read_frames(path, path), strict=True))
    source = VideoSource.open([path, path], None, "")
    for index in (25, 95):
        frames = list(source.iterate_frames(expected[index][1]))
        assert [(x.number, x.time, read_index(x)) for x in frames[index - 120 :]] == expected[
            index:
        ]
        assert (frames[0].number > 0) == can_seek
        assert source.read_frame_at(expected[index][1] + 0.01).number == index
    assert source.read_frame_at(1e6).number == 119


def test_a_second_pass_decodes_only_what_it_loads(tmp_path, decoded_frames):
    path = write_video(tmp_path / "v.mp4", 200)
    source = dataclasses.replace(VideoSource.open([path], None, ""), cache_directory=tmp_path / "c")
    expected = [(x.number, x.time) for x in source.iterate_frames()]
    decoded_frames.clear()
    frames = list(source.iterate_frames())
    assert [x[:2] for x in frames] == expected and len(decoded_frames) <= 20
    assert [read_index(frames[n]) for n in (3, 4, 4, 140, 33)] == [3, 4, 4, 140 % 64, 33]
    assert len(decoded_frames) < 50


def test_damage_is_reported_in_every_pass(tmp_path, decoded_frames):
    path = write_video(tmp_path / "v.mp4")
    position, content = find_packet_positions(path)[25], path.read_bytes()
    path.write_bytes(content[:position] + b"\xff" * 8 + content[position + 8 :])
    source = dataclasses.replace(VideoSource.open([path], None, ""), cache_directory=tmp_path / "c")
    for _ in range(2):
        with collect_diagnostics() as diagnostics:
            numbers = [frame.number for frame in source.iterate_frames()]
        assert len(numbers) < 60 and "dropped" in diagnostics[0].message
        assert numbers == read_frames(path)[0]
