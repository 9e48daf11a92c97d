"""The report, in real browsers."""

# ruff: noqa: F811

import re
import shutil

import numpy as np
import pytest

from benchmarks.events import write_large_report
from mvbev.diagnostics import collect_diagnostics, report_diagnostic
from mvbev.jobs.scene_outputs import write_annotated_video, write_results
from mvbev.records import Step
from mvbev.viz.drawing import get_track_color
from tests.browser import PHONE_SIZE, browser, open_page  # noqa: F401
from tests.viz.sites import EASTWARD, LONG_NAME, MARKUP_NAME, analyse_site, find_color, read_frames

pytestmark = pytest.mark.slow
expect = pytest.importorskip("playwright.sync_api").expect

WALKS = [(20, EASTWARD, "adult"), (26, EASTWARD, "child"), (31, EASTWARD[::-1], "adult")]
A4_CONTENT_SIZE = (688, 1016)
FIND_OVERFLOW = """() => [...document.querySelectorAll("main :is(td, th, h3, dd, li, figure)")]
    .filter((x) => x.getBoundingClientRect().right > (x.closest(".card") ?? document.body)
        .getBoundingClientRect().right).map((x) => x.textContent)"""


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    """A report with its video. The footage starts at 20 s."""
    directory, times = tmp_path_factory.mktemp("clip"), range(20, 40)
    analysis, tracks = analyse_site(directory, WALKS, times, start_time=None)
    camera = analysis.scene.sources[0].camera
    image = np.full((*camera.size[::-1], 3), 150, np.uint8)
    write_results(directory, analysis, [], video_tracks=tracks)
    write_annotated_video(
        directory, analysis, (Step(t, t, (image,), (camera,)) for t in times), tracks
    )
    return directory / "report.html"


@pytest.fixture(scope="module")
def study_path(tmp_path_factory):
    """A report of 95 minutes, without a video, of which the second quarter hour is missing."""
    directory, times = tmp_path_factory.mktemp("study"), np.r_[0:480, 1380:6000]
    walks = [(start_s, EASTWARD, "adult") for start_s in (100, *range(1400, 5000, 100), 3001)]
    analysis, _ = analyse_site(directory, walks, times, name=f"Market {LONG_NAME}")
    with collect_diagnostics():
        report_diagnostic("note", MARKUP_NAME, "the scale is uncertain by 8%.")
        write_results(
            directory, analysis, [], {"cameras": [["camera", "agreement"], ["south", 0.8]]}
        )
    return directory / "report.html"


@pytest.fixture
def h264_support(open_page):
    if not open_page("about:blank").evaluate(
        "document.createElement('video').canPlayType('video/mp4; codecs=avc1.42E01E')"
    ):
        pytest.skip("needs an H.264 decoder, which Firefox takes from the system's libavcodec")


@pytest.mark.usefixtures("h264_support")
def test_a_count_opens_its_events_and_an_event_plays_with_its_track_marked(open_page, clip_path):
    page = open_page(clip_path)
    assert "at 26 s" in page.inner_text(".tiles") and "20 s to 40 s" in page.inner_text("header")
    page.locator(".totals li", has_text="door").get_by_text("2", exact=True).click()
    expect(page.locator("#events button")).to_have_text(
        [re.compile("door0:22.5 · inadult 0"), re.compile("0:28.5 · inchild 1")]
    )
    expect(page.locator("#events canvas[data-drawn]")).to_have_count(2)
    page.keyboard.press("ArrowRight")
    page.wait_for_function(
        "() => (x => x.paused && x.currentTime == 29)(document.querySelector('video'))"
    )
    expect(page.locator("#markers rect")).to_have_count(2)  # in the view, and from above
    # The marker from above must surround the badge that the video has in the track's color.
    get_marker_centre = """() => {
        const video = document.querySelector("video"), box = video.getBoundingClientRect();
        const marker = document.querySelector("#markers rect:last-child").getBoundingClientRect();
        return [marker.x + marker.width / 2 - box.x, marker.y + marker.height / 2 - box.y]
            .map((value) => (value * video.videoWidth) / box.width); }"""
    page.wait_for_function("() => !document.querySelector('video').seeking")
    page.wait_for_timeout(500)
    x, y = np.rint(page.evaluate(get_marker_centre)).astype(int)
    frame = read_frames(clip_path.with_name("tracks.mp4"))[29]
    assert len(find_color(frame[y - 9 : y + 10, x - 9 : x + 10], get_track_color(1))) > 150
    page.select_option("#class-filter", "child")
    expect(page.locator("#review-title")).to_have_text("1 event")


def test_every_count_equals_the_number_of_events_that_it_opens(open_page, study_path):
    page = open_page(study_path)
    pairs = page.evaluate("""async () => {
        const pairs = [], title = document.getElementById("review-title");
        for (const link of document.querySelectorAll("main a")) {
            title.textContent = "";
            link.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
            while (!title.textContent) await new Promise(setTimeout);
            const count = link.textContent.trim().split(" ").at(-1);
            pairs.push([count, title.textContent.split(" ")[0]]);
        }
        return pairs; }""")
    assert len(pairs) > 60 and all(count == event_count for count, event_count in pairs)
    page.click("#close")
    page.click("header a")
    page.click("#next-page")
    expect(page.locator("#page-range")).to_have_text("25 to 48")
    expect(page.locator("#event-map circle")).to_be_visible()
    expect(page.locator("#no-video")).to_contain_text("This run has no video")


def test_the_answers_come_first_with_clock_times_and_names_stay_text(open_page, study_path):
    page = open_page(study_path)
    text = " ".join(page.inner_text("body").split())
    parts = [
        "Market",
        "7 January 2027",
        "at 08:42:01",
        "Peak hour between lines 37 from 08:15, factor 0.93",
    ]
    parts += ["Missing 15 min", MARKUP_NAME, "uncertain by 8%", "Map", "View of south"]
    parts += ["08:00 to 08:15 missing", "Between lines: adult", "south 0.8"]
    assert re.search(".*".join(map(re.escape, parts)), text)
    assert page.title().startswith("Market") and not page.locator("img").count()
    assert page.locator(".plot .missing").count() == 6
    assert page.evaluate(
        "async () => (await document.fonts.load('9px \"Embedded CJK\"', '北')).length"
    )
    plot = page.locator(".plot").first
    plot.click(position={"x": 0.08 * plot.bounding_box()["width"] / 2, "y": 50})
    expect(page.locator("#review-title")).to_contain_text("1 event · door · 07:50:00.0 to 07:55")


@pytest.mark.usefixtures("h264_support")
def test_everything_fits_on_a_phone_and_works_by_touch(browser, open_page, clip_path):
    page = open_page(clip_path, PHONE_SIZE, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_SIZE[0]
    assert not page.evaluate(FIND_OVERFLOW)
    press = page.tap if browser.browser_type.name == "chromium" else page.click
    press("header a")
    press("#events li:nth-child(2) button")
    expect(page.locator("#events li:nth-child(2) button")).to_have_attribute("aria-current", "true")
    expect(page.locator("#stage")).to_have_attribute("style", re.compile("--zoom: [2-5]"))
    for selector in ("#close", "#play", "#next", "#next-page"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)


def test_a_print_fits_a4_and_repeats_table_headings(browser, open_page, study_path):
    page = open_page(study_path, A4_CONTENT_SIZE)
    assert page.pdf().startswith(b"%PDF")
    expect(page.locator("table:not(:has(thead))")).to_have_count(0)
    if browser.browser_type.name == "chromium":
        page.emulate_media(media="print")
        assert not page.evaluate(FIND_OVERFLOW)
        expect(page.locator("header a")).to_be_hidden()
        expect(page.locator("h2").first).to_have_css("break-after", "avoid")


@pytest.mark.usefixtures("h264_support")
def test_a_mailed_report_says_that_its_video_is_absent_and_accepts_it(browser, clip_path, tmp_path):
    page, errors = browser.new_page(), []  # not `open_page`: the browser logs the absent file
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(shutil.copy(clip_path, tmp_path / "mailed.html").as_uri())
    expect(page.locator("#video-notice")).to_contain_text("tracks.mp4 is not beside this report")
    page.click("header a")
    page.set_input_files("#video-file", clip_path.with_name("blank.mp4"))
    expect(page.locator("#no-video")).to_contain_text("another length")
    page.set_input_files("#video-file", clip_path.with_name("tracks.mp4"))
    expect(page.locator("video")).to_be_visible()
    page.close()
    assert not errors


def test_100_000_events_with_their_markers_take_under_10_mb(tmp_path):
    assert 10**6 < write_large_report(tmp_path, 100_000).stat().st_size < 10**7
