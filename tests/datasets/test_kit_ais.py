import shutil

import numpy as np
import pytest

from mvbev.datasets.kit_ais import TEST_SEQUENCES, read_kit_ais
from mvbev.errors import InputError
from mvbev.geometry import oriented
from mvbev.tfds_builders import KitAis
from tests.downloads import write_kit_ais

XML_FILE = "Training/MunichStreet02/MunichStreet02.xml"


@pytest.fixture
def data_directory(tmp_path):
    return write_kit_ais(tmp_path / "kit")


def edit_xml(data_directory, old, new):
    text = (data_directory / XML_FILE).read_text()
    assert old in text
    (data_directory / XML_FILE).write_text(text.replace(old, new))


def test_builder_returns_every_xml_field(data_directory):
    builder = KitAis(data_directory)
    (test,), (train,) = (
        builder.sequences(builder.recording.frames(s)).items() for s in ("test", "train")
    )
    assert (test[0], train[0]) == ("MunichStreet02", "MunichStreet01")
    assert [(s.frame, s.time, s.scale) for s in test[1]] == [
        (3, 0, 0.12),
        (4, 0.4, 0.12),
        (5, 0.8, 0.12),
    ]
    assert [(s.frame, s.time, s.scale) for s in train[1]] == [
        (3, 0, None),
        (4, 0.5, None),
        (5, 1, None),
    ]
    step = test[1][1]
    assert step.images[0].shape == (60, 90, 3) and step.images[0][0, 0].tolist() == [4, 0, 200]
    assert step.labels.ids.tolist() == [7, 9]
    assert step.labels.boxes.tolist() == [[25, 14, 30, 12], [64, 25, 12, 30]]
    assert step.labels.shapes.tolist() == [[0, 30, 12], [270, 30, 12]]
    assert np.isnan(train[1][0].labels.shapes).all()


def test_unlabelled_differs_from_empty(data_directory):
    frames = '<frame number="6" file="3.png"/><frame number="7" file="3.png"><objectlist/></frame>'
    path = data_directory / "Training/MunichStreet01/MunichStreet01.xml"
    path.write_text(path.read_text().replace("</dataset>", frames + "</dataset>"))
    builder = KitAis(data_directory)
    *_, unlabelled, empty = builder.sequences(builder.recording.frames("train"))["MunichStreet01"]
    assert unlabelled.labels is None and empty.labels.boxes.shape == (0, 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_fingerprint_ignores_encoding_and_archive_layout(data_directory, encoding):
    expected = read_kit_ais(data_directory).get_fingerprint(portable=True)
    text = (
        (data_directory / XML_FILE)
        .read_text()
        .replace("/Training/", "\\Training\\")
        .replace(".png", ".PNG")
    )
    (data_directory / XML_FILE).write_text(
        "\n" + text.replace("pixel_size", "gsd"), encoding, newline="\r\n"
    )
    (data_directory / "Training/__MACOSX").mkdir()
    (data_directory / "Training/MunichStreet02/._MunichStreet02.xml").write_bytes(b"\0")
    assert read_kit_ais(data_directory / "Training").get_fingerprint(portable=True) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.png", "40.png", "frame 4: its image '40.png' is not in"),
        ('id="9"', 'id="7"', "frame 3: duplicate id 7"),
        ('number="5"', 'number="4"', "frame 4: duplicate frame number"),
        ('xc="40"', 'xc="4o"', "frame 4: xc in <box> is '4o'"),
        ('w="30"', 'w="0"', "frame 3: w in <box> is '0', and must be a positive"),
        ("<box", "<bx", "frame 3: id 7 has no <box>"),
        ("23.400", "23.900", "frame 5: utc must increase"),
        ("Jul", "Juli", "frame 3: time data"),
    ],
)
def test_error_names_the_file_and_frame(data_directory, old, new, message):
    edit_xml(data_directory, old, new)
    with pytest.raises(InputError, match=rf"MunichStreet02\.xml, {message}"):
        read_kit_ais(data_directory)


def test_truncated_xml_error_names_the_last_frame(data_directory):
    text = (data_directory / XML_FILE).read_text()
    for end in range(0, len(text) - 1, 7):
        (data_directory / XML_FILE).write_text(text[:end])
        frame_count = text[:end].count('0.12">')
        location = (
            f"in or after frame {2 + frame_count}" if frame_count else "before its first frame"
        )
        with pytest.raises(
            InputError, match=rf"MunichStreet02\.xml is truncated or malformed {location}"
        ):
            read_kit_ais(data_directory)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (XML_FILE, lambda path: path.unlink(), "needs its labels as MunichStreet02.xml"),
        ("Training/MunichStreet02", shutil.rmtree, "to test on"),
        ("Training/MunichStreet02/4.png", lambda path: path.write_bytes(b"PNG"), "4.png is not a"),
    ],
)
def test_error_names_missing_or_corrupt_file(data_directory, name, corrupt, message):
    corrupt(data_directory / name)
    with pytest.raises(InputError, match=message):
        KitAis(data_directory).sequences([0])


def test_real_download_has_the_thesis_split(real_data):
    shots = read_kit_ais(real_data / "kit_ais").shots
    test = [shot for shot in shots if shot.split == "test"]
    assert (len(shots), sum(len(shot.labels.ids) for shot in test)) == (239, 4974)
    tracks = [{i for s in test if s.sequence == n for i in s.labels.ids} for n in TEST_SEQUENCES]
    assert list(map(len, tracks)) == [66, 47, 68, 49]
    labels = [shot.labels for shot in shots if shot.sequence == "MunichCrossroad01"]
    _, boxes, shapes = map(np.concatenate, zip(*labels, strict=True))
    assert np.median(np.abs(oriented.compute_hull_sizes(shapes) - boxes[:, 2:])) < 0.01
