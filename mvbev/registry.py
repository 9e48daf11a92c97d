"""The model families, by `config.family`. Each is imported only when it is used."""

import pkgutil
from typing import Any, NamedTuple

from mvbev.errors import InputError


class Family(NamedTuple):
    """`task` and `detector` are subclasses of `Task` and `Detector`, or their import paths."""

    task: type | str
    detector: type | str
    is_aerial: bool  # one image from above gives boxes; else calibrated views give points

    def load_task_class(self) -> Any:
        return _load_class(self.task)

    def load_detector_class(self) -> Any:
        return _load_class(self.detector)


FAMILIES = {
    name: Family(
        f"mvbev.families.{name}.task:{prefix}Task",
        f"mvbev.families.{name}.detector:{prefix}Detector",
        is_aerial,
    )
    for name, prefix, is_aerial in [
        ("multiview", "MultiView", False),
        ("aerial", "Aerial", True),
        ("transtrack", "TransTrack", True),
    ]
}


def get_family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(
            f"config.family is {name!r}, and must be one of {', '.join(FAMILIES)}. A model file "
            "holds no code: for another family, first import the file that calls "
            "api.register_family."
        )
    return FAMILIES[name]


def _load_class(reference: type | str) -> type:
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference
