"""Real browsers for the tests of web pages: the system's Chromium and Firefox, through Playwright.

A test module imports the fixtures: `from tests.browser import browser, open_page  # noqa: F401`.
Each test then runs once in each browser, and skips in one that is not installed.
In Firefox, `tap` and `emulate_media` have no effect. `pdf` works in both.
"""

import shutil

import pytest

EXECUTABLES = {"chromium": ("chromium", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
DESKTOP_SIZE, PHONE_SIZE = (1280, 800), (390, 844)
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module", params=EXECUTABLES)
def browser(request):
    sync_api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, EXECUTABLES[request.param])), None)
    if not path:
        pytest.skip(f"needs {request.param}")
    sync_api.expect.set_options(timeout=TIMEOUT_MS)
    with sync_api.sync_playwright() as playwright:
        # This channel drives a stock Firefox, through WebDriver BiDi.
        options = {"channel": "moz-firefox"} if request.param == "firefox" else {}
        yield getattr(playwright, request.param).launch(executable_path=path, **options)


@pytest.fixture
def open_page(browser):
    """Returns a function from a URL or `Path` to a Playwright page. A console error fails the test.

    `options` are those of Playwright's `new_context`, such as `has_touch`.
    """
    contexts, errors = [], []

    def open_url(url, size=DESKTOP_SIZE, **options):
        viewport = {"width": size[0], "height": size[1]}
        contexts.append(browser.new_context(viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.goto(url if isinstance(url, str) else url.as_uri())
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert not errors
