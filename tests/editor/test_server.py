"""The editor's server and the `--out` command, without a browser."""

import base64
import http.client
import json
import stat

import cv2
import numpy as np
import pytest
import yaml

from mvbev import preview
from mvbev.editor.quantities import parse_quantity
from mvbev.editor.server import EditorServer, Request
from mvbev.errors import InputError
from mvbev.scenes.scene import read_scene
from tests.editor.scenes import (
    POSITIONS,
    format_camera,
    format_floor_points,
    project_positions,
    run_server,
    write_scene,
)
from tests.lenses import SIZE

HEADER = "fps: 2\narea: {x: [0, 8], y: [0, 6]}\n"
SCENE = f"{HEADER}Zones:\n  a: [[1, 1], [3, 1], [3, 3]]  # first\ncameras:\n{format_camera('door')}"


class Client:
    """Holds the page's state, and calls the server directly."""

    def __init__(self, path):
        with EditorServer(path) as self.server:
            self.base, self.items = [], []
        loaded = self.call_server("load")
        self.base, self.items = loaded["base"], [x.model_copy(deep=True) for x in loaded["items"]]

    def call_server(self, action, **fields):
        request = Request(action=action, base=self.base, items=self.items, **fields)
        return self.server.answer_request(request)

    def get_item(self, item_id):
        return next(item for item in self.items if item.id == item_id)


@pytest.mark.parametrize(
    ("quantity", "text", "expected"),
    [
        ("length", "100ft", [3048]),
        ("length", " 12.5 ", [12.5]),
        ("length", "\N{FULLWIDTH DIGIT TWO} Metres", [200]),
        ("position", "2m 350cm", [200, 350]),
        ("position", "(\N{MINUS SIGN}1.5, .5)", [-1.5, 0.5]),
        ("position", "0; 10in", [0, 25.4]),
        ("coordinates", "48.1, 11.5", [11.5, 48.1]),
        ("coordinates", "70.66° W 33.45° S", [-70.66, -33.45]),
        ("position", "3.5.1 2", "not two numbers"),
        ("position", "1,5 2,5", "point for decimals"),
        ("position", "3 4 ft", "both numbers"),
        ("length", "2m 35cm", "not one number"),
        ("length", "1,500", "not one number"),
        ("length", "1e3", "not one number"),
        ("length", "3 miles", "not a known unit"),
        ("length", "0", "above 0"),
        ("pixel", "1 m, 2 m", "in pixels"),
        ("coordinates", "120, 45", "latitude of up to 90"),
    ],
)
def test_typed_quantities_are_converted_or_rejected(quantity, text, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            parse_quantity(quantity, text, metres_per_unit=0.01)
    else:
        assert parse_quantity(quantity, text, metres_per_unit=0.01) == pytest.approx(expected)


@pytest.mark.parametrize("lens", ["pinhole", "fisheye", "rational"])
def test_pixels_and_positions_agree_with_opencv_in_utm_coordinates(tmp_path, lens):
    origin = np.array([512_340, 5_412_340])
    positions = np.array([[2.2, 1], [5.5, 1], [4, 5]])
    text = f"fps: 2\nzones: {{a: {(positions + origin).tolist()}}}\n"
    client = Client(write_scene(tmp_path, f"{text}cameras:\n{format_camera('c', lens, origin)}"))
    pixels = project_positions(positions, lens)
    located = [client.call_server("locate", view="camera:c", pixel=x) for x in pixels.tolist()]
    np.testing.assert_allclose(located, positions + origin, atol=0.002, rtol=0)
    overlay = client.call_server("describe")["views"][0]["overlays"][-1]
    handles = [marker["pixel"] for marker in overlay["markers"] if marker["role"] == "handle"]
    np.testing.assert_allclose(handles, pixels, atol=0.02)
    with pytest.raises(InputError, match="not on the floor"):
        client.call_server("locate", view="camera:c", pixel=(160, -85))


def test_a_later_drone_frame_is_aligned_with_the_first(tmp_path):
    path = write_scene(tmp_path, "source: frames\nfps: 2\n")
    noise = np.random.default_rng(0).integers(0, 255, (30, 50), np.uint8)
    ground = cv2.resize(noise, (400, 240), interpolation=cv2.INTER_CUBIC)
    for number in (0, 1):
        cv2.imwrite(
            tmp_path / f"frames/{number}.png", ground[: SIZE[1], 9 * number :][:, : SIZE[0]]
        )
    client = Client(path)
    image = client.call_server("image", view="drone", time_s=0.5)
    content = np.frombuffer(base64.b64decode(image["url"].partition(",")[2]), np.uint8)
    difference = cv2.imdecode(content, 0).astype(int) - ground[: SIZE[1], : SIZE[0]]
    assert np.abs(difference[5:-5, 15:-5]).mean() < 3 and "frame 1" in image["caption"]
    assert "cannot be aligned" in client.call_server("image", view="drone", time_s=2)["caption"]


def test_a_scene_with_mistakes_opens_and_each_is_attached_to_its_item(tmp_path):
    zones = "zones:\n  crossed: [[1, 1], [3, 3], [3, 1], [1, 3]]\n  text: x\n"
    zones += "  good: [[1, 1], [3, 1], [3, 3]]\n"
    cameras = "  - {name: lost, source: absent.mp4}\n  - name: typo\n    source: frames\n"
    cameras += f"{format_floor_points(POSITIONS, POSITIONS)}      - [10, 20, 3]\n"
    text = f"{HEADER}{zones}intervall: 5\nstart_time: noon\ncameras:\n{format_camera('c')}{cameras}"
    client = Client(path := write_scene(tmp_path, text))
    description = client.call_server("describe")
    assert [view["id"] for view in description["views"]] == ["camera:c", "camera:typo", "top"]
    assert {problem["id"] for problem in description["problems"]} == {
        *("", "setting:start_time", "zones:crossed", "zones:text", "cameras:lost", "cameras:typo")
    }
    client.call_server("save")
    assert path.read_text() == text
    client.items = [x for x in client.items if x.is_finished and x.name not in ("crossed", "text")]
    client.get_item("setting:start_time").text = "2026-05-04 8:30"
    client.call_server("save")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(x for x in lines if "intervall" not in x and "absent" not in x))
    scene = read_scene(path)
    assert list(scene.zones) == ["good"] and scene.start_time.hour == 8 and scene.sources[1].camera


def test_saving_keeps_the_link_permissions_line_endings_and_other_files(tmp_path):
    target = write_scene(tmp_path, "")
    target.write_bytes(SCENE.replace("\n", "\r\n").encode())
    target.chmod(0o600)
    (link := tmp_path / "link.yaml").symlink_to(target)
    files, client = set(tmp_path.iterdir()), Client(link)
    zone = client.get_item("zones:a")
    zone.name, zone.points[0] = "no", (1.25, 1)
    client.call_server("save")
    expected = SCENE.replace("a: [[1, 1]", "'no': [[1.25, 1]").replace("\n", "\r\n")
    assert target.read_bytes().decode() == expected and set(tmp_path.iterdir()) == files
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_change_on_disk_is_never_overwritten(tmp_path):
    client = Client(path := write_scene(tmp_path, SCENE))
    client.get_item("zones:a").points[0] = (2, 2.5)
    path.write_text(changed := SCENE.replace("[3, 3]]", "[4, 4]]"))
    assert client.call_server("save")["conflicts"] == ["zones / a"]
    assert path.read_text() == changed
    path.write_text(SCENE.replace("# first\n", "\n  b: [[0, 0], [1, 0], [1, 1]]\n"))
    assert not client.call_server("save")["conflicts"]
    zones = yaml.safe_load(path.read_text())["Zones"]
    assert zones == {"a": [[2, 2.5], [3, 1], [3, 3]], "b": [[0, 0], [1, 0], [1, 1]]}


def send_request(server, path, body=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("POST" if body else "GET", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_the_server_needs_its_token_and_sends_no_password(tmp_path):
    path = write_scene(tmp_path, SCENE)
    with run_server(path) as server:
        # The stream's address is this server, which refuses it. The second URL is mistyped.
        address = f"admin:hunter2@127.0.0.1:{server.server_port}/video?pwd=hunter2"
        sources = f"http://{address}", f"rtsp:/{address}", "camera/video?password=hunter2"
        path.write_text(SCENE + "".join(f"  - source: {source}\n" for source in sources))
        root, load = f"/{server.token}/", '{"action": "load"}'
        assert server.server_address[0] == "127.0.0.1"
        assert send_request(server, "/")[0] == send_request(server, "/wrong/", load)[0] == 403
        assert send_request(server, root, Host="other.invalid")[0] == 403
        assert send_request(server, root, "{")[0] == 400
        page, loaded = send_request(server, root)[1], send_request(server, root, load)[1]
        request = json.loads(loaded)["result"] | {"action": "describe"}
        described = send_request(server, root, json.dumps(request))[1]
        with pytest.raises(SystemExit):
            preview.main([str(path), f"--out={tmp_path}"])
    assert described.count("***") >= 3
    assert "hunter2" not in page + loaded + described + (tmp_path / "preview.html").read_text(
        "utf-8"
    )


def test_the_preview_file_is_written_although_one_camera_is_wrong(tmp_path):
    points = format_floor_points(POSITIONS, np.roll(POSITIONS, 1, 0))
    path = write_scene(tmp_path, f"{SCENE}  - name: bad\n    source: frames\n{points}")
    with pytest.raises(SystemExit, match="camera bad: no camera fits"):
        preview.main([str(path), f"--out={tmp_path / 'out'}"])
    assert (tmp_path / "out/preview.html").read_text("utf-8").count("data:image/jpeg") == 3
