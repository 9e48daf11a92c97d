"""Hashes of a user's code, so that weights are never silently run through an edited layer."""

import ast
import contextlib
import hashlib
import inspect
import re
import sysconfig
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mvbev.components import list_components
from mvbev.registry import get_family

LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)


def compute_code_hashes(settings: Mapping[str, Any]) -> dict[str, str]:
    """Returns a hash for each kind of component, and for the family, that has a user's code.

    `settings` is a flattened config. Comments, docstrings and formatting do not count.
    """
    return _hash_components(settings, family=[get_family(settings["family"]).load_task_class()])


def compute_network_hashes(model_settings: Mapping[str, Any]) -> dict[str, str]:
    """Like `compute_code_hashes`, for `config.model`: the components that inference runs."""
    return _hash_components({f"model.{key}": value for key, value in model_settings.items()})


def _hash_components(settings: Mapping[str, Any], **roots: list) -> dict[str, str]:
    roots |= {kind: [x.factory for x in xs] for kind, xs in list_components(settings).items()}
    return {
        kind: hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
        for kind, objects in roots.items()
        if (parts := _describe_all(objects))
    }


def _describe_all(roots: Iterable[Any]) -> list[str]:
    """Returns the source of `roots`, and of the user's definitions and constants that they name."""
    parts, visited = list[str](), list[Any]()

    def describe(value: Any, is_referenced: bool) -> None:
        value = inspect.unwrap(value) if callable(value) else value
        if isinstance(value, int | float | str | tuple):
            with contextlib.suppress(ValueError, SyntaxError):  # not a literal
                parts.extend([repr(ast.literal_eval(repr(value)))] * is_referenced)
        elif any(value is other for other in visited):
            return
        visited.append(value)
        if isinstance(value, type):
            for base in value.__mro__:
                members = [x for name, x in vars(base).items() if not name.startswith("_abc")]
                if any(map(_is_user_function, members)):
                    for name, member in sorted(vars(base).items()):
                        describe(member, not name.startswith("__"))
        elif _is_user_function(value):
            source = _normalize_source(inspect.getsource(value))
            parts.append(source)
            scope = value.__globals__ | inspect.getclosurevars(value).nonlocals
            for name in sorted(set(re.findall(r"\w+", source)) & scope.keys()):
                describe(scope[name], not name.startswith("__"))

    for root in roots:
        describe(root, False)
    return parts


def _is_user_function(value: Any) -> bool:
    function = inspect.unwrap(value) if callable(value) else None
    if not inspect.isfunction(function):
        return False
    try:
        inspect.getsource(function)
    except OSError:  # generated, like a dataclass's methods
        return False
    return not any(map(Path(function.__code__.co_filename).is_relative_to, LIBRARY_DIRECTORIES))


def _normalize_source(source: str) -> str:
    try:
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError:  # a lambda within a longer statement
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)
