"""Text in any script: measured, rasterised, or embedded in a page. Also formats times."""

import functools
import io
import itertools
import unicodedata
from pathlib import Path

import matplotlib
import noto_cjk_sans_jp_regular
import numpy as np
from fontTools import subset
from jaxtyping import Float
from matplotlib import font_manager, ft2font
from PIL import Image, ImageDraw, ImageFont

from mvbev.analysis.site import Site

CJK_FONT_PATH = str(noto_cjk_sans_jp_regular.FONT_PATH)
FONT_PATHS = (CJK_FONT_PATH, str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")))
DURATION_UNITS = {"h": 3600, "min": 60, "s": 1}


def measure_text(text: str, size_px: int) -> float:
    return _load_font(_find_font_path(text), size_px).getlength(text)


@functools.lru_cache(1024)
def rasterise_text(text: str, size_px: int) -> Float[np.ndarray, "h w"]:
    """Returns the opacity of one line of text, which is centred."""
    image = Image.new("L", (round(measure_text(text, size_px)) + 2, round(1.5 * size_px)))
    font = _load_font(_find_font_path(text), size_px)
    ImageDraw.Draw(image).text((1, round(1.1 * size_px)), text, 255, font, "ls")
    return np.asarray(image, np.float32) / 255


def shorten_text(text: str, size_px: int, max_width_px: float) -> str:
    """Omits the middle, because similar names often differ at their ends."""
    text = shortened = " ".join(text.split())
    length = min(len(text), 100)
    while length > 2 and measure_text(shortened, size_px) > max_width_px:
        length -= 1
        shortened = f"{text[: length - length // 3]}…{text[len(text) - length // 3 :]}"
    return shortened


@functools.lru_cache(1)
def make_cjk_font_subset(text: str) -> bytes:
    """Returns a WOFF font of the Chinese, Japanese and Korean characters in `text`, if any."""
    characters = "".join(x for x in text if unicodedata.east_asian_width(x) in "WF")
    if not characters:
        return b""
    options = subset.Options(flavor="woff", layout_features=[], hinting=False)
    font, subsetter = subset.load_font(CJK_FONT_PATH, options), subset.Subsetter(options)
    subsetter.populate(text=characters)
    subsetter.subset(font)
    subset.save_font(font, buffer := io.BytesIO(), options)
    return buffer.getvalue()


def format_duration(duration_s: float) -> str:
    """Returns text such as `1 h 5 min` or `45 s`."""
    parts, remainder = [], round(abs(duration_s), 1 if abs(duration_s) < 10 else 0)
    for unit, unit_s in DURATION_UNITS.items():
        count, remainder = divmod(remainder, unit_s) if unit_s > 1 else (remainder, 0)
        parts += [f"{count:g} {unit}"] if count else []
    return ("-" if duration_s < 0 else "") + " ".join(parts) if parts else "0 s"


def format_time(site: Site, time: float, resolution_s: float = 1, has_date: bool = False) -> str:
    """Returns the clock time if it is known, and else the scene's time with units."""
    if not (clock_time := site.get_clock_time(time + 1e-3)):
        return format_duration(time)
    text = f"{clock_time:%H:%M:%S}" if resolution_s % 60 else f"{clock_time:%H:%M}"
    return f"{clock_time.day} {clock_time:%b} {text}" if has_date else text


def format_timestamp(site: Site, time: float) -> str:
    """Returns the text of the video's clock, to a tenth of a second."""
    if clock_time := site.get_clock_time(time + 0.05):
        return f"{clock_time:%Y-%m-%d %H:%M:%S.%f}"[:-5]
    minutes, seconds = divmod(round(abs(time), 1), 60)
    prefix = f"{minutes // 60:.0f}:{minutes % 60:02.0f}" if minutes >= 60 else f"{minutes:.0f}"
    return f"{'-' if time < 0 else ''}{prefix}:{seconds:04.1f}"


def _find_font_path(text: str) -> str:
    return _find_font_for_characters(frozenset(x for x in text if not x.isascii()))


@functools.cache
def _find_font_for_characters(characters: frozenset[str]) -> str:
    """Tries the packaged fonts, and then the system's."""
    system_paths = (
        font.fname for font in font_manager.fontManager.ttflist if "Last" not in font.name
    )  # matplotlib's Last Resort font has a placeholder for every character
    for path in itertools.chain(FONT_PATHS, filter(lambda x: Path(x).exists(), system_paths)):
        font = ft2font.FT2Font(path)
        if all(font.get_char_index(ord(x)) for x in characters):
            return path
    return CJK_FONT_PATH


@functools.cache
def _load_font(path: str, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size_px)
