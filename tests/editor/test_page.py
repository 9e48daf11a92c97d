"""The editor's page, in real browsers."""

import contextlib

import cv2
import numpy as np
import pytest
import yaml

from mvbev import preview
from mvbev.scenes.scene import read_scene
from tests.browser import PHONE_SIZE, browser, open_page  # noqa: F401
from tests.editor.scenes import (
    POSITIONS,
    format_camera,
    format_floor_points,
    project_positions,
    run_server,
    write_scene,
)
from tests.lenses import SIZE

pytestmark = pytest.mark.slow

NAME = '</script><img src=x onerror="alert(1)"> 入口'
ZONE = [[3, 1], [5, 1], [5, 3], [3, 3]]
SCENE = f"""# The hall
fps: 2
area: {{x: [0, 8], y: [0, 6]}}
zones:
  till: {ZONE}  # by the wall
cameras:
{format_camera("door")}"""
DOOR, WINDOW = "camera:door", "camera:window"


class Editor:
    """Acts through the mouse and the keyboard, and waits for the page after each action."""

    def __init__(self, page):
        self.page = page
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")

    def get_text(self, selector):
        return self.page.evaluate("x => document.querySelector(x).textContent", selector)

    def get_image_box(self, view):
        script = "x => document.querySelector(x).getBoundingClientRect().toJSON()"
        box = self.page.evaluate(script, f"[data-view='{view}'] img")
        return np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])

    def convert_to_screen(self, view, pixels):
        corner, size = self.get_image_box(view)
        return (corner + (np.array(pixels) + 0.5) * size / SIZE).tolist()

    def click_pixels(self, view, pixels, click_count=1):
        for point in self.convert_to_screen(view, pixels):
            self.page.mouse.click(*point, click_count=click_count)
        self.wait_until_idle()

    def drag_pixel(self, view, start, end):
        start, end = self.convert_to_screen(view, [start, end])
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
        self.wait_until_idle()

    def click_element(self, selector):
        self.page.click(selector, force=True)
        self.wait_until_idle()

    def press_key(self, key):
        self.page.keyboard.press(key)
        self.wait_until_idle()

    def fill_field(self, label, text):
        """Returns what the field then shows."""
        selector = f"input[aria-label^='{label}']"
        self.page.eval_on_selector(selector, "input => (input.focus(), input.select())")
        self.page.keyboard.type(text)
        self.press_key("Enter")
        return self.page.input_value(selector)

    def reload_page(self):
        self.page.reload()
        self.wait_until_idle()


@pytest.fixture
def open_editor(open_page):  # noqa: F811
    with contextlib.ExitStack() as stack:
        pages = []

        def open_scene(path, **options):
            pages.append(open_page(stack.enter_context(run_server(path)).url, **options))
            return Editor(pages[-1])

        yield open_scene
        for page in pages:
            page.close()  # before its server stops


def test_shapes_are_edited_and_survive_a_reload_and_a_change_on_disk(tmp_path, open_editor):
    editor = open_editor(path := write_scene(tmp_path, SCENE))
    editor.drag_pixel(DOOR, *project_positions([[5, 1], [5.5, 1]]))
    editor.drag_pixel(DOOR, *project_positions([[4, 1.5], [4, 2]]))  # the whole zone
    editor.drag_pixel(DOOR, *project_positions([[3, 2.5], [2.5, 2.5]]))  # the middle of an edge
    editor.fill_field("Name", NAME)
    editor.click_element("#inspector header button")
    assert "入口" not in editor.get_text("#items")
    editor.press_key("Control+z")

    editor.click_element("#tools .lines")
    editor.click_pixels(DOOR, project_positions([[2.5, 4]]))
    editor.click_element("#tools .ignore")  # the unfinished line stays, also after a reload
    editor.reload_page()
    editor.click_element("#tools .lines")
    editor.click_pixels(DOOR, project_positions([[5.5, 4]]), click_count=2)
    editor.fill_field("Name of a crossing to the left", "in")
    editor.fill_field("Name of a crossing to the right", "out")
    for view in (DOOR, "top"):  # left of a line along x is toward y, which is up in both views
        labels = editor.page.locator(f"[data-view='{view}'] span")
        boxes = [labels.get_by_text(x, exact=True).bounding_box() for x in ("in", "out", NAME)]
        assert boxes[0]["y"] < boxes[1]["y"]

    path.write_text(SCENE + "interval: 60  # added meanwhile\n")
    editor.press_key("Control+s")
    scene, text = read_scene(path), path.read_text("utf-8")
    expected_zone = [[3, 1.5], [5.5, 1.5], [5, 3.5], [3, 3.5], [2.5, 2.5]]
    np.testing.assert_allclose(scene.zones[NAME], expected_zone, atol=0.1)
    np.testing.assert_allclose(scene.lines["line 1"], [[2.5, 4], [5.5, 4]], atol=0.1)
    assert scene.line_directions == {"line 1": ("in", "out")} and list(scene.zones) == [NAME]
    assert all(x in text for x in ("# The hall", "# by the wall", "60  # added meanwhile"))

    editor.fill_field("Site name", "ours")
    path.write_text(text := text + "name: theirs\n", "utf-8")
    editor.page.keyboard.press("Control+s")
    editor.page.wait_for_selector("dialog[open]")
    assert path.read_text("utf-8") == text
    editor.click_element("dialog [value=file]")
    assert read_scene(path).name == editor.page.input_value("#settings input") == "theirs"


def test_floor_points_are_placed_in_each_view_and_an_outlier_is_named(tmp_path, open_editor):
    typed_positions = np.array(POSITIONS[:8]) + np.outer(np.arange(8) == 4, [1, 0])
    text = "fps: 2\nunits: m\ncameras:\n  - name: door\n    source: frames\n"
    text += format_floor_points(POSITIONS[:8], typed_positions)
    path = write_scene(tmp_path, text + "  - name: window\n    source: frames\n")
    cv2.imwrite(tmp_path / "plan.png", np.full(SIZE[::-1], 255, np.uint8))
    editor = open_editor(path)
    assert "(5 m, 2.5 m)" in editor.get_text("#problems")
    assert editor.get_text("#items .outlier span") == "5 m, 2.5 m"
    editor.click_element("#problems button")
    editor.fill_field("Position", "3.5.1 2")
    assert "is not two numbers" in editor.get_text("#message")
    assert editor.fill_field("Position", "4m 250cm") == "4 m, 2.5 m"
    assert not editor.get_text("#problems") and "Residual: 0.0" in editor.get_text("#inspector")

    editor.click_element("#tools .floor_points")
    editor.click_pixels(WINDOW, [[100, 50]])  # the selected point, which is not typed again
    editor.page.select_option("#settings select", "plan.png")
    editor.wait_until_idle()
    editor.click_element("#tools .floor_plan")
    for pixel, position in (([80, 160], "0, 0"), ([240, 160], "8, 0")):
        editor.click_pixels("plan", [pixel])
        editor.fill_field("Position", position)
    editor.click_element("#tools .floor_points")
    editor.click_pixels(DOOR, project_positions([[5.5, 5]]))
    editor.click_pixels("plan", [[80 + 20 * 5.5, 160 - 20 * 5]])
    editor.drag_pixel(WINDOW, [100, 50], [120, 60])
    editor.click_element("#save")
    door, window = yaml.safe_load(path.read_text())["cameras"]
    np.testing.assert_allclose(np.array(door["floor_points"])[:, 2:], POSITIONS, atol=0.1)
    np.testing.assert_allclose(window["floor_points"], [[120, 60, 4, 2.5]], atol=1.5)


def test_a_drone_scene_is_made_from_footage_and_bad_input_is_rejected(tmp_path, open_editor):
    write_scene(tmp_path, "")
    editor = open_editor(tmp_path / "frames")
    editor.fill_field("Frame rate", "2")
    editor.click_element("#tools .scale")
    editor.click_pixels("drone", [[50, 20], [250, 20]])
    editor.fill_field("Length", "0")
    assert "above 0" in editor.get_text("#message")
    editor.fill_field("Length", "5 km")
    assert "outside the limits" in editor.get_text("#message")
    assert editor.fill_field("Length", "100ft") == "30.48 m"

    editor.click_element("#tools .zones")
    editor.click_pixels("drone", [[50, 50], [150, 50], [150, 120], [100, 30]])
    assert "may not cross" in editor.get_text("#message")
    editor.click_pixels("drone", [[50, 120]])
    editor.press_key("Enter")
    editor.click_element("#tools .control_points")
    for pixel, text in (([30, 160], "33.45 S, 70.66 W"), ([230, 160], "-33.45, -70.65967")):
        editor.click_pixels("drone", [pixel])
        editor.fill_field("Latitude", text)

    editor.fill_field("Time in seconds", "1")
    editor.click_element("#next-frame")
    assert "frame 3" in editor.get_text("figcaption")
    editor.page.mouse.move(*editor.convert_to_screen("drone", [280, 90]))
    while (width := float(editor.get_image_box("drone")[1][0])) < 20 * SIZE[0]:
        editor.page.mouse.wheel(0, -300)
        editor.page.wait_for_function("x => document.images[0].width > x", arg=width)
    editor.drag_pixel("drone", [280, 90], [278, 89])  # pans
    editor.click_pixels("drone", [[281, 91]])
    pixel_text = editor.page.input_value("[aria-label^='Pixel']")
    np.testing.assert_allclose(yaml.safe_load(f"[{pixel_text}]"), [281, 91], atol=0.15)
    editor.click_element("#save")
    assert "1 unfinished" in editor.get_text("#message")
    scene = read_scene(tmp_path / "frames.yaml")
    assert scene.gsd == pytest.approx(30.48 / 200, rel=0.01)
    expected_zone = [[50, 50], [150, 50], [150, 120], [50, 120]]
    np.testing.assert_allclose(scene.zones["zone 1"], expected_zone, atol=1)
    np.testing.assert_allclose(scene.control_points[0], [30, 160, -70.66, -33.45], atol=1)


def test_the_page_fits_a_phone_and_takes_touch(tmp_path, browser, open_editor):  # noqa: F811
    path = write_scene(tmp_path, SCENE.replace("till", "a_long_name_" * 12))
    editor = open_editor(path, size=PHONE_SIZE, has_touch=True)
    editor.click_element("#items .zones")
    assert editor.page.evaluate("document.documentElement.scrollWidth") <= PHONE_SIZE[0]
    if browser.browser_type.name != "chromium":
        return
    session = editor.page.context.new_cdp_session(editor.page)

    def touch_screen(*steps):
        for kind, pixels in zip(("touchStart", "touchMove"), steps, strict=False):
            points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(pixels)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        editor.wait_until_idle()

    editor.page.evaluate("scrollTo(0, 0)")
    start, end = editor.convert_to_screen(DOOR, project_positions([[5, 1], [6, 1]]))
    touch_screen([start], [end])
    editor.page.tap("#tools .lines")
    editor.page.wait_for_selector("body[data-tool=lines]")  # a tap's click event is asynchronous
    for point in editor.convert_to_screen(DOOR, project_positions([[2, 4], [6, 4]])):
        editor.page.touchscreen.tap(*point)
    editor.page.wait_for_selector("body[data-tool=select]")
    editor.click_element("#save")
    scene = read_scene(path)
    np.testing.assert_allclose(next(iter(scene.zones.values()))[1], [6, 1], atol=0.1)
    np.testing.assert_allclose(scene.lines["line 1"], [[2, 4], [6, 4]], atol=0.2)
    pinch = [[[120, 20], [200, 20]], [[40, 20], [280, 20]]]
    touch_screen(*(editor.convert_to_screen(DOOR, pixels) for pixels in pinch))
    editor.page.wait_for_function("x => document.images[0].width > 2 * x", arg=PHONE_SIZE[0])


def test_the_preview_file_needs_no_server_and_prints(tmp_path, browser, open_page):  # noqa: F811
    zones = f"  a: {ZONE}\n  b: {ZONE}\n  L: [[0, 0], [8, 0], [8, 1], [1, 1], [1, 6], [0, 6]]\n"
    path = write_scene(tmp_path, SCENE.replace("zones:\n", f"zones:\n{zones}"))
    preview.main([str(path), f"--out={tmp_path}"])
    editor = Editor(page := open_page(tmp_path / "preview.html"))
    assert page.evaluate("[...document.images].filter(x => x.naturalWidth).length") == 2
    assert not page.is_visible("#save") and "m up" in editor.get_text("figcaption")
    labels = page.locator("[data-view=top] .label.zones span")
    a, b, l_shape, till = (label.bounding_box() for label in labels.all())
    assert np.diff(sorted(box["y"] for box in (a, b, till))).min() >= a["height"]
    assert l_shape["y"] > max(a["y"], b["y"], till["y"])  # at its corner, not at its centroid
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    corner, size = editor.get_image_box("top")
    assert corner[0] + size[0] < 190 / 25.4 * 96  # within A4's width, less its margins
    if browser.browser_type.name == "chromium":
        page.emulate_media(media="print")
        assert not page.is_visible("#tabs") and page.is_visible("[data-view=top] img")
