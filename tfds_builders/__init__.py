"""TFDS builders, which need no TensorFlow."""

import re
from collections.abc import Callable

import tensorflow_datasets as tfds

from mvbev.errors import InputError
from mvbev.tfds_builders.aerial import AerialScene, Drone, FlightsBuilder, KitAis, Roads
from mvbev.tfds_builders.base import StepBuilder
from mvbev.tfds_builders.multiview import (
    Demo,
    Multiviewx,
    RecordingBuilder,
    Scene,
    Terrace,
    Wildtrack,
    WildtrackTwin,
)

BUILDERS: dict[str, type[StepBuilder]] = {
    builder.name: builder
    for builder in (Demo, Multiviewx, Terrace, Wildtrack, WildtrackTwin, KitAis, Drone, Roads)
}


def get_builders(is_aerial: bool) -> dict[str, type[StepBuilder]]:
    """Returns the aerial or the multi-camera builders, by dataset name."""
    builders = {
        name: builder
        for name, builder in BUILDERS.items()
        if issubclass(builder, FlightsBuilder) == is_aerial
    }
    return builders | {"scene": builders.get("scene", AerialScene if is_aerial else Scene)}


def register_builder(name: str, read: Callable, is_aerial: bool) -> None:
    """Adds a user's reader, in place of any earlier one called `name`."""
    if not re.fullmatch(r"[a-z][a-z\d_]*", name):
        raise InputError(f"A dataset cannot be called {name!r}. Use lower case, digits and _.")
    BUILDERS[name] = _make_builder_class(name, read, is_aerial)


def _make_builder_class(name: str, read: Callable | None, is_aerial: bool) -> type[StepBuilder]:
    base = FlightsBuilder if is_aerial else RecordingBuilder
    members = {
        "name": name,
        "read_directory": staticmethod(read),  # type: ignore[arg-type]
        "is_private": True,
        "__doc__": "What a user's reader returns.",
        "__module__": __name__,
        "__reduce__": lambda self: (_create_for_unpickling, (name, is_aerial), self.__getstate__()),
    }
    return type(base)(name, (base,), members, skip_registration=True)  # type: ignore[misc]


def _create_for_unpickling(name: str, is_aerial: bool) -> StepBuilder:
    """A worker process has not run the user's config, and a prepared copy needs no reader."""
    return object.__new__(BUILDERS.get(name) or _make_builder_class(name, None, is_aerial))


class _RegisteredBuilders(tfds.core.DatasetBuilderProvider):
    """Shows users' readers to TFDS, whose own registry rejects a repeated name."""

    def has_dataset(self, name: str) -> bool:
        return name in BUILDERS

    def get_builder_cls(self, name: str) -> type[StepBuilder]:
        return BUILDERS[name]


tfds.core.add_dataset_builder_provider(_RegisteredBuilders(), index=0)
