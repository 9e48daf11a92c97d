"""Loads a config file, applies overrides and validates the result."""

import collections
import dataclasses
import difflib
import functools
import importlib
import inspect
import json
import pkgutil
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from absl import flags
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict, config_flags

import mvbev.configs
from mvbev.code_hashes import compute_code_hashes
from mvbev.errors import InputError
from mvbev.migration import migrate_config
from mvbev.registry import get_family
from mvbev.tfds_builders import get_builders
from mvbev.tracking.options import TrackerOptions
from mvbev.training import optimizers  # noqa: F401 (registers its components)
from mvbev.training.config_rules import list_common_rules, require_choice

EVALUATION_KEYS = (
    "eval_cameras",
    "eval_dataset",
    "heading_weight",
    "threshold",
    "tracker",
    "tracker_options",
)
OPEN_GROUPS = ("tracker_options", "code_hashes")  # their keys are validated elsewhere
TYPO_SIMILARITY = 0.9


def load_config(spec: str | ConfigDict, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """`spec` is a config, or FILE[:DATASET]. A bare name, such as `dir`, is a packaged config."""
    config, overrides = spec, overrides or {}
    if not isinstance(spec, ConfigDict):
        namespace, arguments = run_config_file(str(spec), "get_config")
        # A key that is also a parameter, such as `size`, selects a preset. So does `dataset`.
        parameters = list(inspect.signature(namespace["get_config"]).parameters)
        if parameters and not arguments and "dataset" in overrides:
            arguments = [overrides["dataset"]]
        presets = {key: overrides[key] for key in parameters[1:] if key in overrides}
        config = namespace["get_config"](*arguments, **presets)
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config in {spec} must return a ConfigDict, not {config!r:.40}.")
    _validate_keys(config)
    return apply_overrides(config, overrides)


def run_config_file(
    spec: str, function_name: str, subpackage: str = ""
) -> tuple[dict[str, Any], list[str]]:
    """Returns the namespace of FILE[:DATASET], and the arguments for `function_name` in it."""
    name, colon, dataset = spec.rpartition(":")
    if not (colon and dataset.isidentifier()):
        name, dataset = spec, ""
    package_directory = Path(mvbev.configs.__file__).parent / subpackage
    path = Path(name) if Path(name).is_file() else package_directory / f"{name}.py"
    namespace = runpy.run_path(str(path)) if path.is_file() else {}
    if function_name not in namespace:
        paths = sorted(package_directory.glob("*.py"))
        choices = [path.stem for path in paths if f"def {function_name}" in path.read_text()]
        raise InputError(
            f"{name} is not a {function_name.removeprefix('get_')}. Give a file that defines "
            f"{function_name}, or one of {', '.join(choices)}."
        )
    if dataset and not inspect.signature(namespace[function_name]).parameters:
        raise InputError(f"{function_name} in {name} takes no dataset. Leave out :{dataset}.")
    return namespace, [dataset] if dataset else []


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a validated, locked copy. `overrides` has values or their text, by dotted key."""
    settings, changes = flatten_config(config), flatten_dict(dict(overrides), sep=".")
    family = get_family(changes.get("family", settings["family"]))
    optional_settings = family.load_task_class().optional_settings
    # A config holds only the tracker options that were set, so it follows later defaults.
    defaults = flatten_dict({"tracker_options": dataclasses.asdict(TrackerOptions())}, sep=".")
    defaults = optional_settings | settings | json.loads(json.dumps(defaults))
    accepted_hashes = {
        key: changes.pop(key) for key in list(changes) if key.startswith("code_hashes.")
    }
    for key, value in changes.items():
        if key not in defaults:
            raise InputError(f"--config.{key} is not a config key. {_suggest_key(key, defaults)}")
        settings[key] = _parse_override(key, value, defaults[key])
    validate_config(ConfigDict(unflatten_dict(optional_settings | settings, sep=".")))
    settings = {key: value for key, value in settings.items() if not key.startswith("code_hashes.")}
    settings |= (
        flatten_dict({"code_hashes": compute_code_hashes(settings)}, sep=".") | accepted_hashes
    )
    return ConfigDict(unflatten_dict(settings, sep=".")).lock()


def flatten_config(config: ConfigDict) -> dict[str, Any]:
    """Returns JSON values by dotted key, migrated to the current version."""
    return flatten_dict(migrate_config(json.loads(config.to_json())), sep=".")


def is_evaluation_key(key: str) -> bool:
    return key.partition(".")[0] in EVALUATION_KEYS


def validate_config(config: ConfigDict) -> None:
    family = get_family(config.family)
    TrackerOptions.from_dict(config.to_dict().get("tracker_options", {}))
    for key, is_satisfied, requirement in (
        require_choice(config, "dataset", get_builders(family.is_aerial)),
        require_choice(config, "eval_dataset", get_builders(family.is_aerial), may_be_empty=True),
        *list_common_rules(config),
        *family.load_task_class().list_config_rules(config),
    ):
        if not is_satisfied:
            raise InputError(f"The config's {key} is {config[key]!r}, and must be {requirement}.")


def is_known_key(family_name: str, key: str) -> bool:
    """A user's family may read any key, so there only a near miss of a packaged one is unknown."""
    family, packaged_keys = get_family(family_name), _list_packaged_keys()
    keys = {*family.load_task_class().optional_settings, *packaged_keys.get(family_name, ())}
    if key in keys or key.partition(".")[0] in OPEN_GROUPS:
        return True
    all_keys = keys.union(*packaged_keys.values())
    return family_name not in packaged_keys and (
        key in all_keys or not difflib.get_close_matches(key, all_keys, 1, TYPO_SIMILARITY)
    )


@functools.cache
def _list_packaged_keys() -> dict[str, set[str]]:
    """Returns the keys that the packaged configs set, by family."""
    keys = collections.defaultdict[str, set[str]](set)
    for module in pkgutil.iter_modules(mvbev.configs.__path__, "mvbev.configs."):
        if get_config := getattr(importlib.import_module(module.name), "get_config", None):
            for dataset in (*get_builders(False), *get_builders(True)):
                config = get_config(dataset)
                keys[config.family] |= flatten_dict(config.to_dict(), sep=".").keys()
    return dict(keys)


def _validate_keys(config: ConfigDict) -> None:
    for key, value in flatten_dict(config.to_dict(), sep=".").items():
        if callable(value):
            raise InputError(
                f"The config's {key} is {value!r:.60}, and a config holds no code. Pass it to "
                "api.register_component, and set its name here."
            )
    settings = flatten_config(config)
    family = settings["family"]
    for key in settings:
        if not is_known_key(family, key):
            keys = [
                *get_family(family).load_task_class().optional_settings,
                *sorted(_list_packaged_keys().get(family, settings.keys() - {key})),
            ]
            raise InputError(
                f"The config sets {key}, which the {family} family does not read. "
                f"{_suggest_key(key, keys)}"
            )


def _suggest_key(key: str, keys: Iterable[str]) -> str:
    keys = [x for x in dict.fromkeys(keys) if x.partition(".")[0] not in OPEN_GROUPS or "." in key]
    matches = [x for x in keys if x.endswith(f".{key}")] or difflib.get_close_matches(key, keys, 1)
    return f"Did you mean {matches[0]}?" if matches else f"The keys are {', '.join(keys)}."


def _parse_override(key: str, value: Any, default: Any) -> Any:
    """Parses `value` as the type of `default`."""
    is_list = isinstance(default, list)
    argv = ["", f"--config.value={value or () if is_list else value}"]
    template, flag_values = ConfigDict({"value": () if is_list else default}), flags.FlagValues()
    try:
        config_flags.DEFINE_config_dict("config", template, flag_values=flag_values, sys_argv=argv)
        flag_values(argv)
        parsed = flag_values.config.value
        # config_flags does not check a tuple's items.
        return [type((default or [0])[0])(str(item)) for item in parsed] if is_list else parsed
    except (flags.Error, TypeError, ValueError):
        example = 1 if default == [] else default
        raise InputError(
            f"--config.{key} cannot be {value!r}. Give a value like {example}."
        ) from None
