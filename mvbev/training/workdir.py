"""A workdir belongs to one run: a training config and its data."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import acquire_lock, write_atomically
from mvbev.migration import NEWER_KEYS
from mvbev.model_file import MODEL_FILE
from mvbev.registry import get_family
from mvbev.training.config import flatten_config, is_evaluation_key, is_known_key

RUN_FILE = "run.json"
OUTPUT_NAMES = (MODEL_FILE, "checkpoints", "logs", "motion", "eval")
LOGGING_KEYS = ("checkpoint_every", "eval_every", "keep_checkpoints")


def get_default_workdir(config: ConfigDict) -> Path:
    return Path("runs", f"{config.method}_{config.dataset}")


def read_run(workdir: Path) -> dict[str, Any] | None:
    """Returns the stored `config`, `data` path and `fingerprint`, or None if no run has started."""
    path = workdir / RUN_FILE
    if not path.exists():
        return None
    try:
        run = json.loads(path.read_text())
        return {key: run[key] for key in ("config", "data", "fingerprint")}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not an mvbev run's. Choose another --workdir.") from None


def require_run(workdir: Path) -> dict[str, Any]:
    if run := read_run(workdir):
        return run
    raise InputError(f"{workdir} holds no run. Train first, or give its --workdir.")


def remove_newer_keys(config: ConfigDict, workdir: Path) -> ConfigDict:
    """A run that started before a key in `NEWER_KEYS` existed continues without it."""
    run = read_run(workdir)
    keys = {key for key in NEWER_KEYS if run and key not in run["config"]}
    for key in filter(config.get, sorted(keys)):
        report_diagnostic(
            "note",
            workdir,
            f"its run started before `{key}` was a default, and continues without it. For "
            f"{key}={config[key]}, train in another --workdir.",
        )
    return ConfigDict({key: config[key] for key in config if key not in keys}).lock()


def list_config_differences(stored_config: ConfigDict, config: ConfigDict) -> list[str]:
    """Describes each difference that affects the weights."""
    defaults = get_family(config.family).load_task_class().optional_settings
    old, new = defaults | flatten_config(stored_config), defaults | flatten_config(config)
    differences = []
    for key in sorted(old | new):
        if old.get(key) == new.get(key) or is_evaluation_key(key) or key in LOGGING_KEYS:
            continue
        if not key.startswith("code_hashes."):
            if is_known_key(config.family, key):  # earlier versions stored keys that nothing read
                differences.append(f"{key} is {old.get(key)!r} there and {new.get(key)!r} here")
        elif key in old and key in new:
            differences.append(
                f"the code of its {key.partition('.')[2]} has been edited (if that does not change "
                f"what it computes, add --config.{key}={old[key]})"
            )
    return differences


@contextlib.contextmanager
def claim_workdir(
    workdir: Path, config: ConfigDict, data_path: Path | None, fingerprint: str
) -> Iterator[Callable[[], None]]:
    """Locks `workdir`, and yields the function that writes its `RUN_FILE`."""
    run = {
        "config": config.to_dict(),
        "data": data_path and str(data_path.resolve()),
        "fingerprint": fingerprint,
    }
    validate_workdir_config(workdir, config, fingerprint)
    with acquire_lock(workdir):
        validate_workdir_config(workdir, config, fingerprint)  # another run may have had the lock
        yield lambda: write_atomically(
            workdir / RUN_FILE, f"{json.dumps(run, indent=2)}\n".encode()
        )


def validate_workdir_config(workdir: Path, config: ConfigDict, fingerprint: str) -> None:
    if run := read_run(workdir):
        reasons = list_config_differences(ConfigDict(run["config"]), config)
        if run["fingerprint"] != fingerprint:
            reasons.append(f"its data ({run['data'] or 'built in'}) had other content")
    else:
        names = [name for name in OUTPUT_NAMES if (workdir / name).exists()]
        reasons = [f"it has {name} but no {RUN_FILE}" for name in names]
    if reasons:
        raise InputError(
            f"{workdir} holds another run: {'; '.join(reasons)}. Choose another --workdir."
        )
