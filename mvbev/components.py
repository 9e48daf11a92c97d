"""The parts of a method that a config selects by name, as in `optimizer = "lion(b1=0.95)"`.

A spec is parsed and never evaluated, and its name is only looked up in `COMPONENTS`. So a config
from a model file cannot run code.
"""

import ast
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax

from mvbev.errors import InputError

CONFIG_KEYS = {
    "encoder": "model.encoder",
    "lifting": "model.lifting",
    "fusion": "model.fusion",
    "loss": "extra_losses",
    "augmentation": "augmentations",
    "optimizer": "optimizer",
    "schedule": "schedule",
}
LIST_KINDS = ("loss", "augmentation")  # their specs are separated by commas
COMPONENTS: dict[str, dict[str, Callable]] = {kind: {} for kind in CONFIG_KEYS}


@dataclasses.dataclass(frozen=True, eq=False)  # hashable, as a static argument of jit
class Component:
    name: str
    factory: Callable
    arguments: dict[str, Any]

    def accepts(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.factory).parameters

    def __call__(self, *inputs: Any, **context: Any) -> Any:
        """Passes the `context` that the factory has parameters for. `arguments` take precedence.

        A class, such as a Flax module, gets the keywords in its constructor.
        """
        keywords = {key: x for key, x in context.items() if self.accepts(key)} | self.arguments
        if isinstance(self.factory, type):
            return self.factory(**keywords)(*inputs)
        return self.factory(*inputs, **keywords)


def register_component(kind: str, name: str, factory: Callable) -> None:
    """Lets a config select `factory`, a function or a Flax module's class, as `name`."""
    if kind not in COMPONENTS:
        raise InputError(f"{kind!r} is not a kind of component. Use {', '.join(COMPONENTS)}.")
    if COMPONENTS[kind].get(name, factory) is not factory:
        jax.clear_caches()  # their keys have the name, so a notebook would run the old definition
    COMPONENTS[kind][name] = factory


def parse_components(kind: str, spec: str) -> list[Component]:
    """Parses `NAME` or `NAME(KEY=LITERAL, ...)`, or for `LIST_KINDS` any number of them."""
    table, setting = COMPONENTS[kind], f"The config's {CONFIG_KEYS[kind]} is {spec!r}"
    try:
        # A registered name need not be an identifier.
        calls = [(spec, {})] if spec in table else _parse_calls(spec)
        if len(calls) != 1 and kind not in LIST_KINDS:
            raise ValueError
    except (SyntaxError, ValueError, AttributeError, TypeError):
        raise InputError(
            f'{setting}, and must be text such as "name" or "name(key=0.5)", with literal values.'
        ) from None
    components = []
    for name, arguments in calls:
        if name not in table:
            raise InputError(
                f"{setting}, but no {kind} is called {name!r}, and a model file contains no code. "
                + (f"Use one of {', '.join(table)}, or first" if table else "First")
                + " import the file that calls api.register_component for it."
            )
        try:
            inspect.signature(table[name]).bind_partial(**arguments)
        except TypeError as error:
            raise InputError(f"{setting}, but {name} {error}.") from None
        components.append(Component(name, table[name], arguments))
    return components


def get_component(kind: str, spec: str) -> Component:
    return parse_components(kind, spec)[0]


def list_components(settings: Mapping[str, Any]) -> dict[str, list[Component]]:
    """Returns the components, by kind, that a flattened config selects."""
    return {
        kind: parse_components(kind, settings[key])
        for kind, key in CONFIG_KEYS.items()
        if settings.get(key)
    }


def _parse_calls(spec: str) -> list[tuple[str, dict[str, Any]]]:
    calls, tree = [], cast(Any, ast.parse("[" + spec + "]", mode="eval"))
    for item in tree.body.elts:
        node: Any = item if isinstance(item, ast.Call) else ast.Call(item, [], [])
        if node.args:
            raise ValueError
        calls.append((node.func.id, {x.arg: ast.literal_eval(x.value) for x in node.keywords}))
    return calls
