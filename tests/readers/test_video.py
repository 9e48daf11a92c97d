from fractions import Fraction

import av
import numpy as np
import pytest

from mvbev import track
from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.readers.footage import VideoSource
from tests.readers.recordings import (
    find_packet_positions,
    make_image,
    read_frames,
    truncate_video,
    write_video,
)

INDICES = list(range(60))
TIMES = pytest.approx(np.arange(60) / 10, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", {}) for suffix in ("mp4", "mkv", "avi", "ts", "flv", "asf", "h264")),
        *((f"a.{suffix}", {"audio_s": 9}) for suffix in ("mp4", "mkv", "ts")),
        ("a.mp4", {"pix_fmt": "yuv420p10le", "color_trc": 18}),
        ("a.ts", {"options": {"flags": "+ildct+ilme"}}),
        ("a.mkv", {"times": 100 + np.arange(60) / 10}),
    ],
)
def test_intact_video_yields_every_frame_and_no_diagnostic(tmp_path, name, options):
    with collect_diagnostics() as diagnostics:
        assert read_frames(write_video(tmp_path / name, **options)) == (INDICES, TIMES, INDICES)
    assert not diagnostics


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_rate_keeps_its_timestamps(tmp_path, suffix):
    times = np.r_[np.arange(30) / 10, 3 + np.arange(30) * 0.35]
    path = write_video(tmp_path / f"a.{suffix}", times=times)
    assert read_frames(path) == (INDICES, pytest.approx(times), INDICES)


@pytest.mark.parametrize(("name", "audio_s"), [("a.mkv", 0), ("a.mkv", 9), ("a.avi", 0)])
def test_truncated_video_fails_after_its_last_frame(tmp_path, name, audio_s):
    path = write_video(tmp_path / name, codec="mjpeg", audio_s=audio_s)
    numbers = []
    with pytest.raises(InputError, match=r"at 3\.0 s, and its header states 6\.[01] s"):
        for frame in VideoSource.open([truncate_video(path, 30)], None, "").iterate_frames():
            numbers.append(frame.number)
    assert numbers == INDICES[:30]


def test_part_after_a_truncated_part_keeps_its_numbers_and_times(tmp_path):
    truncated = truncate_video(write_video(tmp_path / "a.avi", codec="mjpeg"), 30)
    with collect_diagnostics() as diagnostics:
        numbers, times, _ = read_frames(truncated, write_video(tmp_path / "b.mp4", 2))
    assert (numbers[29:], times[29:]) == ([29, 60, 61], pytest.approx([2.9, 6, 6.1]))
    assert [item.outcome for item in diagnostics] == ["skipped"]


def corrupt_packets(path, first_index, packet_count):
    positions, content = find_packet_positions(path), bytearray(path.read_bytes())
    start, end = positions[first_index], positions[first_index + packet_count]
    content[start:end] = b"\xff" * (end - start)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mp4", "mjpeg"), ("a.mkv", "mjpeg"), ("a.avi", "mjpeg")],
)
@pytest.mark.parametrize("packet_count", [1, 4])
def test_frames_after_corrupt_packets_keep_their_numbers(tmp_path, name, codec, packet_count):
    path = corrupt_packets(write_video(tmp_path / name, codec=codec), 23, packet_count)
    with collect_diagnostics() as diagnostics:
        numbers, times, indices = read_frames(path)
    assert numbers[-20:] == indices[-20:] == INDICES[-20:]
    assert times == pytest.approx(np.divide(numbers, 10))
    (diagnostic,) = diagnostics
    assert f"dropped {60 - len(numbers)} frame" in diagnostic.message


def test_corrupt_frame_is_reported_once_although_the_video_is_read_twice(tmp_path, caplog):
    path = corrupt_packets(write_video(tmp_path / "a.mp4", 12, codec="mjpeg"), 3, 1)
    (tmp_path / "boxes.txt").write_text("".join(f"{n},-1,5,5,20,20\n" for n in range(1, 9)))
    track.main([str(path), f"--detections={tmp_path / 'boxes.txt'}", f"--out={tmp_path / 'out'}"])
    assert caplog.text.count("dropped 1 frame (3)") == 1


def concatenate_streams(directory, **second_options):
    first, second = write_video(directory / "a.ts", 30), directory / "b.ts"
    first.write_bytes(first.read_bytes() + write_video(second, 30, **second_options).read_bytes())
    return first


@pytest.mark.parametrize("size", [(48, 32), (96, 64)])
def test_timestamp_reset_yields_increasing_times(tmp_path, size):
    with collect_diagnostics() as diagnostics:
        frames = read_frames(concatenate_streams(tmp_path, size=size))
    assert frames == (INDICES, TIMES, INDICES[:30] * 2)
    assert [item.outcome for item in diagnostics] == ["repaired"]


def test_change_of_aspect_ratio_stops_the_video(tmp_path):
    with pytest.raises(InputError, match=r"changes aspect ratio at 3\.0 s .* 48 x 32 to 32 x 32"):
        read_frames(concatenate_streams(tmp_path, size=(32, 32)))


def test_stream_that_starts_between_keyframes_is_complete(tmp_path):
    path = write_video(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes()[find_packet_positions(path)[4] :])
    with collect_diagnostics() as diagnostics:
        numbers, _, indices = read_frames(path)
    assert (numbers, indices, diagnostics) == (INDICES[:50], INDICES[10:], [])


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation_count", range(4))
def test_display_matrix_and_pixel_aspect_ratio_are_applied(tmp_path, rotation_count, is_mirrored):
    image, path = make_image(0), tmp_path / "a.mp4"
    image[:16, :16] = 255
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, width=48, height=32)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90 * rotation_count, hflip=is_mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image)), *stream.encode()])
    expected = np.rot90(image.repeat(2, 1), rotation_count)[:, :: -1 if is_mirrored else 1]
    video = VideoSource.open([path], None, "")
    assert video.size == expected.shape[1::-1]
    assert (
        np.abs(next(video.iterate_frames()).load_image(video.size) - expected.astype(int)).mean()
        < 3
    )


def test_cover_art_is_not_the_video(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        cover = container.add_stream("mjpeg", 1, width=64, height=64, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        stream = container.add_stream("libx264", 10, {"qp": "4"}, width=48, height=32)
        container.mux(cover.encode(av.VideoFrame.from_ndarray(make_image(50, (64, 64)))))
        for index in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_image(index))))
        container.mux(stream.encode())
    assert read_frames(path)[2] == [0, 1, 2]


def test_fps_argument_overrides_the_tag(tmp_path):
    path = write_video(tmp_path / "a.mp4", fps=30)
    assert read_frames(path, fps=10)[1] == TIMES
    assert VideoSource.open([path], 10, "").duration_s == pytest.approx(6)


def test_raw_stream_needs_a_rate(tmp_path):
    path = write_video(tmp_path / "a.mjpeg", codec="mjpeg")
    with pytest.raises(InputError, match=r"no frame rate.*Set --source_fps"):
        VideoSource.open([path], None, "--source_fps")
    assert read_frames(path, fps=10) == (INDICES, TIMES, INDICES)


def test_unreadable_files_are_rejected_with_their_cause(tmp_path):
    content = write_video(tmp_path / "a.mp4").read_bytes()
    for data, cause in [
        (b"ffconcat version 1.0\nfile a.mp4\n", "playlist"),
        (content[: content.index(b"moov") - 4], "recording was not finished"),
        (b"", "is empty"),
    ]:
        (tmp_path / "b.mp4").write_bytes(data)
        with pytest.raises(InputError, match=cause):
            VideoSource.open([tmp_path / "b.mp4"], None, "")


def test_time_lapse_is_not_reported_as_truncated(tmp_path):
    assert read_frames(write_video(tmp_path / "a.mkv", 5, Fraction(1, 5)))[1] == [0, 5, 10, 15, 20]


@pytest.mark.parametrize("name", ["v.ts", "v.ismv"])  # the latter is fragmented MP4
def test_a_cut_inside_a_packet_is_reported_without_a_stated_duration(tmp_path, name):
    path = write_video(tmp_path / name)
    with collect_diagnostics() as diagnostics:
        read_frames(path)
        assert not diagnostics
        path.write_bytes(path.read_bytes()[: find_packet_positions(path)[39] + 7])
        assert 35 < len(read_frames(path)[0]) <= 40
    assert "ends inside a packet" in diagnostics[-1].message
