"""From a sweep's file to its jobs, each of which is one `mvbev.main` command."""

import dataclasses
import json
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from mvbev.errors import InputError
from mvbev.evaluation.evaluate import METRICS_FILE
from mvbev.migration import NEWER_KEYS, migrate_config
from mvbev.training.config import (
    flatten_config,
    is_evaluation_key,
    load_config,
    run_config_file,
)

NAME_PATTERN = re.compile(r"\w[\w,.=+-]*")  # safe as a directory name and as a table cell


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    seed: int
    directory: Path
    flags: tuple[str, ...]
    settings: str  # all that the result depends on
    dependency: "Job | None"
    published: Mapping[str, float]

    def __str__(self) -> str:
        return f"{self.name} (seed {self.seed})"

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "mvbev.main", *self.flags]

    @property
    def log(self) -> Path:
        return self.directory / "log.txt"

    def is_finished(self) -> bool:
        marker_path = self.directory / "finished.json"
        is_scored = (self.directory / "eval" / METRICS_FILE).exists()
        return (
            is_scored
            and marker_path.exists()
            and _match_settings(marker_path.read_text(), self.settings)
        )

    def mark_finished(self) -> None:
        (self.directory / "finished.json").write_text(self.settings)

    def describe(self) -> str:
        state = (
            "finished"
            if self.is_finished()
            else f"after {self.dependency}"
            if self.dependency
            else "to run"
        )
        return f"# {self}: {state}\n{shlex.join(self.command)}"


@dataclasses.dataclass(frozen=True)
class Sweep:
    workdir: Path
    jobs: list[Job]  # each after its dependency
    metric_keys: tuple[str, ...]
    notes: list[str]


def load_sweep(
    spec: str, workdir: Path, data_path: Path | None, seeds: list[int], overrides: Mapping[str, str]
) -> Sweep:
    """Checks every run's config, so that a mistake fails before any job starts."""
    if "seed" in overrides:
        raise InputError("A sweep takes --seeds=0,1,2 in place of --config.seed.")
    namespace, arguments = run_config_file(spec, "get_sweep", "sweeps")
    runs, workdir = list(namespace["get_sweep"](*arguments)), workdir.expanduser().resolve()
    if not runs:
        raise InputError(f"{spec} yields no run. Make get_sweep yield a dict for each.")
    data_flags = _make_data_flags(data_path)
    try:
        jobs = [
            job
            for seed in seeds
            for job in _create_jobs(runs, seed, workdir, data_flags, overrides)
        ]
    except InputError as error:
        raise InputError(f"{spec}: {error}") from None
    assignments = [f"dataset={dataset}" for dataset in arguments] + [
        f"{k}={v}" for k, v in overrides.items()
    ]
    notes = [f"The command line set `{'`, `'.join(assignments)}`."] if assignments else []
    return Sweep(
        workdir,
        jobs,
        tuple(namespace.get("FIGURES", ("moda", "mota", "idf1"))),
        notes + list(namespace.get("NOTES", ())),
    )


def _make_data_flags(data_path: Path | str | None) -> list[str]:
    if not data_path:
        return []
    if not (path := Path(data_path).expanduser()).exists():
        raise InputError(f"{path}: no such path. Set --data to the dataset's download, or a scene.")
    return [f"--data={path.resolve()}"]


def _create_jobs(
    runs: list[dict[str, Any]],
    seed: int,
    workdir: Path,
    data_flags: list[str],
    common_overrides: Mapping[str, str],
) -> Iterator[Job]:
    jobs: dict[str, Job] = {}
    for run in runs:
        if not isinstance(run, dict) or not NAME_PATTERN.fullmatch(str(run.get("name", ""))):
            raise InputError(f"{run} needs to be a dict, with a name of letters, digits and _,.=+-")
        run_overrides = flatten_dict({key: run[key] for key in run if key != "published"}, sep=".")
        name, published = str(run_overrides.pop("name")), run.get("published", {})
        if (
            name in jobs
            or "seed" in run_overrides
            or ("config" in run_overrides) == ("evaluate" in run_overrides)
        ):
            raise InputError(
                f"{name} needs a name of its own, either config or evaluate, and no seed."
            )
        dependency_name = run_overrides.pop("start_from", run_overrides.get("evaluate"))
        if dependency_name is not None and dependency_name not in jobs:
            raise InputError(f"{name} needs {dependency_name}. Yield a run of that name before it.")
        dependency, directory = jobs.get(dependency_name), workdir / name / f"seed{seed}"
        run_data_flags = _make_data_flags(run_overrides.pop("data", None))
        if dependency and run_overrides.pop("evaluate", None):
            config = dependency.flags[0].removeprefix("--config=")
            if training_keys := {key for key in run_overrides if not is_evaluation_key(key)}:
                raise InputError(f"{name} only evaluates, so it cannot set {training_keys.pop()}.")
            has_other_data = run_data_flags or run_overrides.get("eval_dataset")
            flags = [
                x for x in dependency.flags if not (has_other_data and x.startswith("--data="))
            ]
            flags += [*run_data_flags, "--mode=eval", f"--out={directory / 'eval'}"]
            values = flatten_config(load_config(config, run_overrides))
            values |= {"data": run_data_flags} if run_data_flags else {}
            settings = [dependency.settings, values]
        else:
            config = run_overrides.pop("config")
            run_overrides |= {**common_overrides, "seed": seed} | (
                {"init_from": dependency.directory} if dependency else {}
            )
            run_data_flags = run_data_flags or data_flags
            flags = [f"--config={config}", *run_data_flags, f"--workdir={directory}"]
            settings = [run_data_flags, flatten_config(load_config(config, run_overrides))]
        flags += [f"--config.{key}={value}" for key, value in run_overrides.items()]
        jobs[name] = Job(
            name, seed, directory, tuple(flags), json.dumps(settings), dependency, published
        )
        yield jobs[name]


def _match_settings(stored_text: str, text: str) -> bool:
    """Compares `Job.settings` with those that any version stored, which may be truncated."""
    try:  # a source is the data flags, or the evaluated job's settings
        (stored_source, stored), (source, config) = map(json.loads, (stored_text, text))
    except ValueError:
        return False
    config = {key: x for key, x in config.items() if key in stored or key not in NEWER_KEYS}
    is_nested = isinstance(stored_source, str) and isinstance(source, str)
    is_same_source = (
        _match_settings(stored_source, source) if is_nested else stored_source == source
    )
    return is_same_source and migrate_config(stored) == migrate_config(config)
