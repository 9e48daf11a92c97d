"""Maps other tools' columns, units and box formats to those of `Tracks`, by name or by content."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.tables import Table

POINT, BOX = ["x", "y"], ["left", "top", "width", "height"]
CORNERS, CENTRED_BOX = ["left", "top", "right", "bottom"], ["cx", "cy", "width", "height"]
POLYGON = [*CORNERS, "x3", "y3", "x4", "y4"]  # x1, y1, x2 and y2 are aliases of CORNERS
XYWH, GEOGRAPHIC = [*POINT, "width", "height"], ["longitude", "latitude"]

# Lowercase, without separators, and in order of precedence.
ALIASES = {
    "frame": "frameid frameindex frameidx framenumber framenum frameno framenr imageid",
    "id": "trackid trackerid trackingid objectid objid targetid personid vehicleid instanceid",
    "left": "bbleft bboxleft bboxx boxx xmin minx x1 xtl tlx bboxx1 boxx1",
    "top": "bbtop bboxtop bboxy boxy ymin miny y1 ytl tly bboxy1 boxy1",
    "right": "xmax maxx x2 xbr brx bboxx2 boxx2",
    "bottom": "ymax maxy y2 ybr bry bboxy2 boxy2",
    "width": "bbwidth bboxwidth boxwidth bboxw boxw w",
    "height": "bbheight bboxheight boxheight bboxh boxh h",
    "cx": "xc xcenter xcentre centerx centrex",
    "cy": "yc ycenter ycentre centery centrey",
    "x": "posx xpos positionx worldx xworld localx easting",
    "y": "posy ypos positiony worldy yworld localy northing",
    "longitude": "lon lng long",
    "latitude": "lat",
    "score": "confidence conf confidencescore detectionscore probability prob",
    "class": "classname category categoryname label cls classid categoryid vehicleclass",
    "time": "",
}
METRES_PER_UNIT = {
    name: factor
    for names, factor in {
        "m meter meters metre metres": 1.0,
        "cm centimeters centimetres": 0.01,
        "mm millimeters millimetres": 0.001,
        "km": 1000.0,
        "ft feet": 0.3048,
        "in inches": 0.0254,
        "yd yards": 0.9144,
    }.items()
    for name in names.split()
}
SECONDS_PER_UNIT = {
    name: factor
    for names, factor in {
        "s sec secs seconds": 1.0,
        "ms msec millis milliseconds": 1e-3,
        "us µs usec microseconds": 1e-6,
        "ns nsec nanoseconds": 1e-9,
        "min minutes": 60.0,
    }.items()
    for name in names.split()
}
DEGREE_UNITS, PIXEL_UNITS = ("deg", "degrees", "°"), ("px", "pixels")
NAME_AND_UNIT = re.compile(r"(.+?)(?:[\s_]+in)?[\s_(\[/]+([a-zµ°]+)[)\]]?")
MOTCHALLENGE_COLUMNS = ["frame", "id", *BOX]  # also the first six of VisDrone and Geo-trax
GEOTRAX_CLASS_INDICES = {10: 6, 11: 6, 12: 10, 13: 10, 14: 10, 15: 10}  # by column count
VISDRONE_REGION_CLASSES = (0, 11)  # "ignored region" and "others"
MIN_ROWS_TO_DETECT_CORNERS = 10


def split_unit(cell: str) -> tuple[str, str]:
    """Splits `X (cm)` or `x_cm` into `x` and `cm`. An unknown unit stays in the name."""
    cell = cell.strip().lstrip("#% ")
    if match := NAME_AND_UNIT.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cell).lower()):
        name, unit = match.groups()
        if name in ("time", "t", "timestamp", "time_stamp") and unit in SECONDS_PER_UNIT:
            return "time", unit
        if name in POINT and unit in DEGREE_UNITS:
            return GEOGRAPHIC[POINT.index(name)], unit
        if unit in (*METRES_PER_UNIT, *DEGREE_UNITS, *PIXEL_UNITS, "s"):
            return name, unit
    return cell.lower(), ""


def normalize_header(cells: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the canonical name of each column, and the units by canonical name."""
    parsed = [split_unit(cell) for cell in cells]
    names = [name for name, _ in parsed]
    keys = [re.sub(r"[\s_.-]", "", name) for name in names]
    for canonical, aliases in ALIASES.items():
        if key := next((key for key in (canonical, *aliases.split()) if key in keys), None):
            names[keys.index(key)] = canonical
    return names, {name: unit for name, (_, unit) in zip(names, parsed, strict=True)}


def parse_units_row(names: list[str], cells: list[str]) -> dict[str, str]:
    """Returns the units by name if `cells` is a second header row of known units, else {}."""
    units = {name: cell.strip("()[]-").lower() for name, cell in zip(names, cells, strict=False)}
    is_known = units.get("time", "") in ("", *SECONDS_PER_UNIT) and all(
        units.get(name, "") in ("", *METRES_PER_UNIT, *PIXEL_UNITS) for name in POINT
    )
    # Other columns' units may have digits, as m/s2 does.
    required_names = ["frame", *(find_coordinate_columns(names, {}) or ())]
    has_digits = any(map(str.isdigit, "".join(units.get(name, "") for name in required_names)))
    return {name: x for name, x in units.items() if x} if is_known and not has_digits else {}


def find_coordinate_columns(names: Collection[str], units: dict[str, str]) -> list[str] | None:
    # With x and y on the ground, width and height describe a 3D box.
    is_on_ground = units.get("x") in METRES_PER_UNIT or "z" in names or "length" in names
    formats = [BOX, POLYGON, CORNERS, CENTRED_BOX, POINT if is_on_ground else XYWH, POINT]
    return next((x for x in (*formats, GEOGRAPHIC) if set(x) <= set(names)), None)


def convert_units(table: Table, names: Collection[str]) -> Table:
    """Converts those of x, y and time that are in `names` to metres and seconds."""
    factors = {"x": METRES_PER_UNIT, "y": METRES_PER_UNIT, "time": SECONDS_PER_UNIT}
    converted = {
        name: table.parse_numbers(name) * factor
        for name, by_unit in factors.items()
        if name in names and (factor := by_unit.get(table.units.get(name, ""), 1)) != 1
    }
    return dataclasses.replace(table, columns=table.columns | converted)


def is_normalized(coordinates: Float[np.ndarray, "rows values"]) -> bool:
    """Whether these are boxes in fractions of the image, which may extend past its edges."""
    is_boxes = coordinates.shape[1] > 2 and len(coordinates) > 0
    return is_boxes and not (np.abs(coordinates - 0.5) > 1).any() and (coordinates % 1 > 0).any()


def read_coordinates(
    table: Table, names: list[str], image_size: tuple[int, int] | None
) -> Float[np.ndarray, "rows 2_or_4"]:
    """Returns points in metres or boxes as left, top, width, height, from the columns `names`."""
    values = np.stack([table.parse_numbers(name) for name in names], -1)
    if names == GEOGRAPHIC:
        return _project_to_utm(table, values)
    if image_size and is_normalized(values):
        values = values * np.tile(image_size, len(names) // 2)
    if names == XYWH:
        report_diagnostic(
            "note",
            table.path,
            "x and y are read as the top left corner of each box, in pixels. If they are its "
            "centre, rename them to cx and cy. If they are metres, rename them to x_m and y_m.",
        )
    elif names == CENTRED_BOX:
        values[:, :2] -= values[:, 2:] / 2
    elif names == CORNERS:
        values[:, 2:] -= values[:, :2]
    elif names == POLYGON:
        vertices = values.reshape(-1, 4, 2)
        values = np.c_[vertices.min(1), np.ptp(vertices, 1)]
    return values


def read_classes(table: Table) -> np.ndarray | None:
    """Returns each row's class as text, empty if unknown, or None if no row has a class."""
    if "class" not in table.columns:
        return None
    distinct, indices = np.unique_inverse(table.parse_strings("class"))
    name_column = next((name for name in ("class_name", "name") if name in table.columns), None)
    if name_column and all(map(str.isdecimal, distinct)):  # Ultralytics writes an index and a name
        distinct, indices = np.unique_inverse(table.parse_strings(name_column))
    classes = np.array(["" if name in ("-1", "nan") else name for name in distinct], str)
    return classes[indices] if (classes != "").any() else None


def _project_to_utm(
    table: Table, degrees: Float[np.ndarray, "rows 2"]
) -> Float[np.ndarray, "rows 2"]:
    """UTM has a fixed origin, so two files of one site remain comparable."""
    import pyproj  # takes 0.1 s, and only these files need it

    is_out_of_range = (np.abs(degrees) > (360, 90)).any(1)
    table.reject_rows(is_out_of_range, "longitude or latitude is out of range. Use decimal degrees")
    finite_rows = degrees[np.isfinite(degrees).all(1)]
    if not len(finite_rows):
        return degrees
    longitude, latitude = np.quantile(finite_rows, 0.5, axis=0, method="lower")
    epsg = (32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6 % 60)
    report_diagnostic(
        "repaired", table.path, f"longitude and latitude are projected to UTM metres (EPSG:{epsg})."
    )
    return np.column_stack(pyproj.Proj(f"EPSG:{epsg}")(*degrees.T))


def parse_motchallenge_rows(
    path: Path, lines: list[str], start: int, delimiter: str, column_count: int, line_offset: int
) -> Table:
    """Parses `lines[start:]`, and identifies the columns after the sixth by their values."""
    names = [*MOTCHALLENGE_COLUMNS, *(f"value {n}" for n in range(7, column_count + 1))]
    table = Table.parse(path, lines, start, delimiter, names, line_offset=line_offset)
    columns = {name: table.columns[name] for name in MOTCHALLENGE_COLUMNS}

    def read_column(index: int) -> Float[np.ndarray, "rows"]:
        try:
            return table.parse_numbers(names[index])
        except (IndexError, InputError):  # absent, or text
            return np.full(len(table.line_numbers), np.nan)

    if index := GEOTRAX_CLASS_INDICES.get(column_count):
        classes, scores = read_column(index), read_column(index + 1)
        sizes = np.c_[read_column(8), read_column(9)]  # of the stabilized box, or of the vehicle
        are_scores = ((scores > 0) & (scores <= 1)).all() and (index > 6 or (scores < 1).any())
        if are_scores and ((classes >= 0) & (classes % 1 == 0)).all() and not (sizes <= 0).any():
            boxes = {new: columns.pop(old) for old, new in zip(BOX, CENTRED_BOX, strict=True)}
            columns |= boxes | {"class": classes, "score": scores}
            return dataclasses.replace(table, columns=columns)

    _reject_corner_format(table)
    if column_count > 6:
        columns["considered"] = table.columns[names[6]]
    eighth_values, trailing_values = read_column(7), np.c_[read_column(8), read_column(9)]
    is_visdrone = (
        np.isin(eighth_values, range(12)).all() and np.isin(trailing_values, (0, 1, 2)).all()
    )
    has_boxes = not _has_placeholder_boxes(table)
    if column_count == 8 or (column_count == 9 and has_boxes):
        if not (eighth_values % 1 > 0).any():
            columns["class"] = table.columns[names[7]]
    elif has_boxes and (is_visdrone or (trailing_values == -1).all()):
        columns["class"] = table.columns[names[7]]
    elif column_count > 8:
        columns |= {"x": table.columns[names[7]], "y": table.columns[names[8]]}
    if is_visdrone:
        columns["is_region"] = np.isin(eighth_values, VISDRONE_REGION_CLASSES) & (
            read_column(6) == 0
        )
    return drop_placeholder_boxes(dataclasses.replace(table, columns=columns, first_frame=1))


def drop_placeholder_boxes(table: Table) -> Table:
    """MOTChallenge's 3D rows have -1 for each box value, and a position in x and y."""
    if not ({*BOX, "x", "y"} <= table.columns.keys() and _has_placeholder_boxes(table)):
        return table
    columns = {name: cells for name, cells in table.columns.items() if name not in BOX}
    return dataclasses.replace(table, columns=columns)


def _has_placeholder_boxes(table: Table) -> bool:
    sizes = np.c_[table.parse_numbers("width"), table.parse_numbers("height")]
    return bool(len(sizes) and np.isin(sizes, (-1, 0)).all())


def _reject_corner_format(table: Table) -> None:
    """A size is independent of the position, but a second corner correlates with the first."""
    top_left, bottom_right = np.hsplit(np.stack([table.parse_numbers(x) for x in BOX], -1), 2)
    if len(top_left) < MIN_ROWS_TO_DETECT_CORNERS or not (bottom_right >= top_left).all():
        return
    sizes = bottom_right - top_left
    if ((sizes.std(0) < bottom_right.std(0) / 2) & (sizes.mean(0) < top_left.mean(0))).any():
        raise InputError(
            f"{table.path}: values 5 and 6 of each row are the box's bottom right corner, not its "
            "width and height. Subtract left and top from them, or add a header that names the "
            "corners (frame,id,x1,y1,x2,y2,...) and count frames from 0."
        )
