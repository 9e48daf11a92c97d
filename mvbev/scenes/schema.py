"""The keys of `scene.yaml`, as Pydantic models whose errors name the key and the fix.

Lengths are in the file's `units`.
"""

import contextlib
import contextvars
import datetime
import difflib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NoReturn, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.yaml_files import normalize_keyword

EMPTY_VALUES: tuple = ("", "~", "null", [], {})
MAX_MAGNITUDE = 1e12
DEFAULT_INTERVAL_S = 900
MAX_CAMERAS = 100
METRES_PER_UNIT = {"m": 1, "cm": 0.01, "mm": 0.001}
MAX_OFFSET_S = 7 * 24 * 3600
STREAM_PATTERN = r"(?i)[a-z][a-z0-9+]+://.+|/dev/(video\d+|v4l/.+)"  # a URL, or a local camera


Errors = dict[tuple[str, ...], str]  # the first message under each path of keys
_errors = contextvars.ContextVar[Errors]("scene_errors")


@contextlib.contextmanager
def collect_errors() -> Iterator[Errors]:
    """Within it, reading a scene continues after an error, as the editor needs."""
    token = _errors.set({})
    try:
        yield _errors.get()
    finally:
        _errors.reset(token)


@contextlib.contextmanager
def recover_from_error(*keys: str) -> Iterator[None]:
    """Inside `collect_errors`, records an `InputError` under `keys`. Otherwise has no effect."""
    try:
        yield
    except InputError as error:
        if (errors := _errors.get(None)) is None:
            raise
        if str(error) not in errors.values():
            errors.setdefault(keys, str(error))


class _InvalidKeyError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key!r} {problem}")
        self.key = key


class Section(BaseModel):
    """A mapping whose keys may have any letter case. An empty value counts as absent."""

    extra_keys: ClassVar[tuple[str, ...]] = ()  # valid, but not fields
    _location: str  # the file, and the camera if there is one

    @classmethod
    def parse(cls, values: dict[str, Any], path: Path, camera_name: str | None = None) -> Self:
        """Raises `InputError` for the first invalid value, which `collect_errors` omits instead.

        Paths are relative to `path`.
        """
        location = f"{path}, camera {camera_name}" if camera_name else str(path)
        while True:
            try:
                section = cls.model_validate(values, context=path.parent)
                section._location = location
                return section
            except ValidationError as error:
                details = error.errors()[0]
            keys = list(map(str, details["loc"]))
            invalid_keys = keys[:2] or [getattr(details.get("ctx", {}).get("error"), "key", "")]
            problem = details["msg"].removeprefix("Value error, ")
            if problem.startswith("must be"):
                problem = f"{keys.pop()} {problem}"
            input_error = InputError(f"{', '.join([location, *keys])}: {problem}.")
            with recover_from_error(*(("cameras", camera_name) if camera_name else invalid_keys)):
                raise input_error
            if values == (values := _remove_value(values, *invalid_keys)):
                raise input_error

    def reject(self, problem: str, key: str = "") -> NoReturn:
        raise InputError(f"{self._location}{key and f', {key}'}: {problem}.")

    def report(
        self, message: str, key: str = "", outcome: Literal["note", "repaired"] = "note"
    ) -> None:
        report_diagnostic(outcome, f"{self._location}{key and f', {key}'}", f"{message}.")

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, values: Any) -> dict[str, Any]:
        keys = {key.lower(): key for key in (*cls.model_fields, *cls.extra_keys)}
        for key in require_mapping(values):
            if key.lower() not in keys:
                similar_keys = [keys[x] for x in difflib.get_close_matches(key.lower(), keys, 1)]
                raise _InvalidKeyError(
                    key, f"is not a setting. Use {', '.join(similar_keys or keys.values())}"
                )
            if sum(other.lower() == key.lower() for other in values) > 1:
                raise _InvalidKeyError(key, "is set twice, in two letter cases. Remove one")
        # As None, a missing value gets its type's message instead of Pydantic's "Field required".
        required = {key: None for key, field in cls.model_fields.items() if field.is_required()}
        return required | {keys[key]: value for key, value in normalize_mapping(values).items()}


def _remove_value(values: dict[str, Any], key: str, entry_name: str = "") -> dict[str, Any]:
    """Returns `values` without `key`, or with only `entry_name` removed from under it."""
    remaining = {}
    for other_key, value in values.items():
        if other_key.lower() != key.lower():
            remaining[other_key] = value
        elif isinstance(value, dict) and entry_name in value:
            remaining[other_key] = {name: x for name, x in value.items() if name != entry_name}
    return remaining


def normalize_mapping(values: dict[str, Any]) -> dict[str, Any]:
    """Returns the non-empty entries, with lower-case keys."""
    return {key.lower(): value for key, value in values.items() if value not in EMPTY_VALUES}


def require_mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("must be lines of `name: value`")
    return value


def expect(description: str, is_valid: Callable[[Any], Any] = lambda _: True) -> WrapValidator:
    """Fails with "must be `description`" if a preceding validator or `is_valid` does."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        with contextlib.suppress(ValueError, TypeError, RuntimeError):  # the last for ~no_user
            if is_valid(result := handler(value)):
                return result
        raise ValueError(f"must be {description}")

    return WrapValidator(validate)


def as_array(*shape: int) -> PlainValidator:
    """Accepts any nesting of the right size, except that rows (`-1, n`) must be written as rows."""

    def convert(value: Any) -> np.ndarray:
        array = np.array(value, float)
        has_wrong_rows = -1 in shape[:-1] and array.shape[1:] != shape[1:]
        if has_wrong_rows or not (np.abs(array) < MAX_MAGNITUDE).all():
            raise ValueError
        return array.reshape(shape)

    return PlainValidator(convert)


def _resolve_path(name: Any, info: ValidationInfo) -> Path:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ValueError
    return Path(info.context or "") / Path(name.replace("\\", "/")).expanduser()


def _resolve_source(name: Any, info: ValidationInfo) -> Path | str:
    is_stream = isinstance(name, str) and re.fullmatch(STREAM_PATTERN, name)
    return name if is_stream else _resolve_path(name, info)


def _parse_start_time(text: Any) -> datetime.datetime:
    if ":" not in text:  # a date alone would be read as midnight
        raise ValueError
    return datetime.datetime.fromisoformat(re.sub(r"(?<=[ T])(?=\d:)", "0", text))


# Unlike Pydantic's float, NumPy's parser takes any script's digits, and a list of one number.
Number = Annotated[float, BeforeValidator(lambda value: np.array(value, float).item())]
PositiveNumber = Annotated[
    Number, Field(gt=1e-6, lt=1e6), expect("a number above 0, and below a million")
]
Text = Annotated[str, expect("text")]
RelativePath = Annotated[Path, PlainValidator(_resolve_path), expect("a path")]
AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
RelativePaths = Annotated[list[RelativePath], AsList, expect("a path, or a list of paths")]
Sources = Annotated[  # a `str` is a stream's URL or a local camera
    list[Annotated[Any, PlainValidator(_resolve_source)]],
    AsList,
    expect("a path, or a list of paths"),
]


def _is_intrinsics(matrix: np.ndarray) -> bool:
    return matrix.diagonal().min() >= 1 and not matrix[1, 0] and list(matrix[2]) == [0, 0, 1]


def _name_by_index(shapes: Any) -> dict[str, Any]:
    return (
        {str(index): shape for index, shape in enumerate(shapes, 1)}
        if isinstance(shapes, list)
        else require_mapping(shapes)
    )


Line = Annotated[
    np.ndarray,
    as_array(-1, 2),
    expect("two points: [[x, y], [x, y]]", lambda x: len(x) == len(np.unique(x, axis=0)) == 2),
]
Polygon = Annotated[
    np.ndarray,
    as_array(-1, 2),
    expect("three or more points [x, y]", lambda x: len(np.unique(x, axis=0)) >= 3),
]
Range = Annotated[np.ndarray, as_array(2), expect("[lowest, highest]")]
Vector = Annotated[np.ndarray, as_array(3), expect("three numbers")]


class LineSettings(Section):
    points: Line
    directions: Annotated[  # of a crossing to the left, and of one to the right
        tuple[str, str] | None,
        expect("two different names: [to the left, to the right]", lambda x: len({*x} - {""}) == 2),
    ] = None


def _parse_line(value: Any, handler: ValidatorFunctionWrapHandler) -> LineSettings:
    """Accepts a list of two points as the short form."""
    if isinstance(value, dict):
        return handler(value)
    return LineSettings.model_construct(points=TypeAdapter(Line).validate_python(value))


class KnownLengthSettings(Section):
    camera: Text
    pixels: Annotated[
        np.ndarray,
        as_array(2, 2),
        expect("two different pixels: [x1, y1, x2, y2]", lambda x: (x[0] != x[1]).any()),
    ]
    length: Annotated[Number, Field(gt=0, lt=MAX_MAGNITUDE), expect("a number above 0")]


class FloorPlanSettings(Section):
    """Only the editor uses it."""

    image: RelativePath | None = None
    points: Annotated[
        np.ndarray, as_array(-1, 4), expect("rows of [pixel x, pixel y, floor x, floor y]")
    ] = np.zeros((0, 4))


class CalibrationSettings(Section):
    """A camera's values from the scene, merged with those from its calibration files."""

    K: Annotated[
        np.ndarray | None,
        as_array(3, 3),
        expect(
            "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels. Transpose one from MATLAB",
            _is_intrinsics,
        ),
    ] = None
    distortion: Annotated[
        np.ndarray | None, as_array(-1), expect("OpenCV's 4, 5, 8, 12 or 14 coefficients")
    ] = None
    distortion_model: Text = ""
    rvec: Vector | None = None
    R: Annotated[np.ndarray | None, as_array(3, 3), expect("three rows of three numbers")] = None
    tvec: Vector | None = None
    calibrated_size: Annotated[np.ndarray | None, as_array(2), expect("[width, height]")] = None
    resize_mode: Text = ""
    floor_points: Annotated[
        np.ndarray | None, as_array(-1, 4), expect("rows of [pixel x, pixel y, floor x, floor y]")
    ] = None


class CameraSettings(Section, extra="allow"):
    """The extra keys are those of `CalibrationSettings`, which are validated after the merge."""

    extra_keys = tuple(CalibrationSettings.model_fields)

    name: Text = ""
    source: Sources
    fps: PositiveNumber | None = None
    height: PositiveNumber | None = None
    offset: Annotated[
        Number,
        Field(ge=-MAX_OFFSET_S, le=MAX_OFFSET_S),
        expect("the number of seconds after the first camera, within the limit of a week"),
    ] = 0
    detections: RelativePath | None = None
    calibration: RelativePaths = Field(default_factory=list)


class AreaSettings(Section):
    x: Range
    y: Range


class SceneSettings(Section):
    """The keys that both kinds of scene have."""

    name: Text = ""
    start_time: Annotated[
        datetime.datetime | None,
        PlainValidator(_parse_start_time),
        expect("a date and a time, such as 2026-05-04 08:30:00"),
    ] = None
    fps: PositiveNumber | None = None
    labels: RelativePath | None = None
    zones: Annotated[dict[str, Polygon], BeforeValidator(require_mapping)] = Field({})
    lines: Annotated[
        dict[str, Annotated[LineSettings, WrapValidator(_parse_line)]],
        BeforeValidator(require_mapping),
    ] = Field({})
    ignore: Annotated[dict[str, Polygon], BeforeValidator(_name_by_index)] = Field({})
    interval: PositiveNumber = DEFAULT_INTERVAL_S


class AerialSceneSettings(SceneSettings):
    source: Sources
    gsd: PositiveNumber | None = None
    scale: Annotated[
        np.ndarray | None, as_array(5), expect("[x1, y1, x2, y2, metres between them]")
    ] = None
    control_points: Annotated[
        np.ndarray | None,
        as_array(-1, 4),
        expect(
            "two or more rows of [pixel x, pixel y, longitude, latitude], in degrees",
            lambda rows: len(rows) >= 2 and (np.abs(rows[:, 2:]) <= (180, 90)).all(),
        ),
    ] = None


class GroundSceneSettings(SceneSettings):
    cameras: Annotated[
        list[dict[str, Any]],  # each is parsed separately, so that its errors name the camera
        Field(max_length=MAX_CAMERAS),
        expect(f"a list of 1 to {MAX_CAMERAS}, each starting with `- name:`"),
    ]
    units: Annotated[
        Literal["m", "cm", "mm"], BeforeValidator(normalize_keyword), expect("m, cm or mm")
    ] = "m"
    area: AreaSettings | None = None
    known_length: KnownLengthSettings | None = None
    floor_plan: FloorPlanSettings | None = None

    @property
    def metres_per_unit(self) -> float:
        return METRES_PER_UNIT[self.units]
