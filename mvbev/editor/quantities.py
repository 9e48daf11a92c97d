"""Parses the lengths and coordinates that a user types."""

import re
import unicodedata

from mvbev.errors import InputError
from mvbev.scenes.schema import MAX_MAGNITUDE

METRES_BY_UNIT_PATTERN = {
    "mm|millimet(er|re)s?": 0.001,
    "cm|centimet(er|re)s?": 0.01,
    "m|met(er|re)s?": 1,
    "km|kilomet(er|re)s?": 1000,
    'in|inch(es)?|"': 0.0254,
    "ft|foot|feet|'": 0.3048,
    "yd|yards?": 0.9144,
}
# A number and its suffix, up to a separator.
QUANTITY_PATTERN = r"([-+]?(?:\d+\.?\d*|\.\d+))(?:\s*°)?(?:\s*([a-z]+|['\"]))?(?:\s*[,;]\s*|\s+|$)"


def parse_quantity(quantity: str, text: str, metres_per_unit: float) -> list[float]:
    """`quantity` is `length`, `position`, `pixel` or `coordinates`."""
    if quantity in ("length", "position"):
        return (_parse_length if quantity == "length" else _parse_position)(text, metres_per_unit)
    return _parse_pixel(text) if quantity == "pixel" else _parse_coordinates(text)


def _parse_length(text: str, metres_per_unit: float) -> list[float]:
    """Returns one positive length in the scene's unit, which is also the default for `text`."""
    lengths = _convert_lengths(_split_quantities(text, 1, "12.5 or 40 ft"), metres_per_unit)
    if lengths[0] <= 0:
        raise InputError(f"A length must be above 0, and {text!r} is not.")
    return lengths


def _parse_position(text: str, metres_per_unit: float) -> list[float]:
    """Returns x and y in the scene's unit, which is also the default for `text`."""
    quantities = _split_quantities(text, 2, "2, 3.5 or 2 m, 350 cm")
    if len({bool(unit) for number, unit in quantities if number}) > 1:
        raise InputError(f"In {text!r}, give a unit for both numbers or for neither.")
    return _convert_lengths(quantities, metres_per_unit)


def _parse_pixel(text: str) -> list[float]:
    quantities = _split_quantities(text, 2, "120, 45.5")
    if any(unit not in ("", "px") for _, unit in quantities):
        raise InputError(f"{text!r} must be in pixels.")
    return [number for number, _ in quantities]


def _parse_coordinates(text: str) -> list[float]:
    """Returns longitude and latitude. `text` has the latitude first, unless it has N, S, E or W."""
    quantities = _split_quantities(text, 2, "48.1372, 11.5756 or 33.45 S, 70.66 W")
    if quantities[0][1] in ("e", "w"):
        quantities.reverse()
    degrees = []
    for (number, side), sides, limit in zip(quantities, ("ns", "ew"), (90, 180), strict=True):
        if side not in ("", *sides) or (side and number < 0) or abs(number) > limit:
            raise InputError(
                f"{text!r} must be a latitude of up to 90°, then a longitude of up to 180°."
            )
        degrees.append(-number if side == sides[1] else number)
    return degrees[::-1]


def _split_quantities(text: str, count: int, example: str) -> list[tuple[float, str]]:
    normalized = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").lower()
    normalized = normalized.strip().strip("()[]").strip()
    if re.fullmatch(QUANTITY_PATTERN * count, normalized):
        quantities = [(float(x), unit) for x, unit in re.findall(QUANTITY_PATTERN, normalized)]
        if all(abs(number) < MAX_MAGNITUDE for number, _ in quantities):
            return quantities
    raise InputError(
        f"{text!r} is not {'one number' if count == 1 else 'two numbers'}, such as {example}. "
        "Use a point for decimals."
    )


def _convert_lengths(quantities: list[tuple[float, str]], metres_per_unit: float) -> list[float]:
    lengths = []
    for number, unit in quantities:
        factors = [x for key, x in METRES_BY_UNIT_PATTERN.items() if re.fullmatch(key, unit)]
        if unit and not factors:
            raise InputError(f"{unit!r} is not a known unit. Use m, cm, mm, km, ft, in or yd.")
        lengths.append(round(number * factors[0] / metres_per_unit, 6) if unit else number)
    return lengths
