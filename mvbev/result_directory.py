"""An output directory whose results are replaced as a set, and only by complete results."""

import contextlib
import dataclasses
import hashlib
import itertools
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from mvbev.diagnostics import collect_diagnostics, report_diagnostic
from mvbev.errors import InputError
from mvbev.files import write_atomically

MANIFEST_FILE_NAME = ".written"  # in sha256sum's format. Earlier releases wrote only the names


@dataclasses.dataclass
class StagedResults:
    directory: Path  # where to write. Once the context has ended, where the files are
    is_partial: bool = False


@contextlib.contextmanager
def stage_results(
    output_directory: Path, names: list[str], optional_names: Collection[str] = ()
) -> Iterator[StagedResults]:
    """Yields a directory in which to write any of `names`, then moves them to `output_directory`.

    Earlier files of `names` that are not written again are removed, except `optional_names`.
    After an exception, or a diagnostic with an uncovered time range, the results are partial, and
    replace nothing. Each file must be written atomically. The caller holds the lock.
    """
    manifest = _read_manifest(output_directory)
    for name in names:
        path = output_directory / name
        if path.is_symlink() or (path.exists() and not (name in manifest and path.is_file())):
            raise InputError(f"{path} was not written by mvbev. Choose another --out.")
    # The name depends on the command, so that a preview can be written while tracking runs.
    staging_directory = output_directory / f".staging-{names[0]}"
    shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
    for name in names:
        (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
    results, is_finished = StagedResults(staging_directory), False
    try:
        with collect_diagnostics() as diagnostics:
            yield results
        is_finished = not (results.is_partial or any(x.uncovered_range_s for x in diagnostics))
    finally:
        has_files = any((staging_directory / name).exists() for name in names)
        has_results = any((output_directory / name).exists() for name in names)
        results.directory = output_directory
        try:
            if has_files and (is_finished or not has_results):
                _publish_files(staging_directory, output_directory, names, optional_names)
            elif has_files:
                results.directory = _find_unused_path(output_directory, "partial")
                staging_directory.rename(results.directory)
                report_diagnostic(
                    "note",
                    results.directory,
                    f"these results are partial, so those in {output_directory} were kept.",
                )
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _publish_files(
    staging_directory: Path,
    output_directory: Path,
    names: list[str],
    optional_names: Collection[str],
) -> None:
    """Computes digests and writes the manifest first, so that only renames can be interrupted."""
    manifest = _read_manifest(output_directory)
    backup_directory = _find_unused_path(output_directory, "backup")
    renames, backup_names, outdated_names = [], [], []
    for name in names:
        staged_path, target_path = staging_directory / name, output_directory / name
        if name in optional_names and not staged_path.exists():
            outdated_names += [name] * target_path.exists()
            continue
        old_digest, new_digest = manifest.pop(name, None), _compute_digest(staged_path)
        if target_path.exists() and _compute_digest(target_path) not in (old_digest, new_digest):
            backup_names.append(name)
            renames.append((target_path, backup_directory / name))
        elif target_path.exists() and not new_digest:
            renames.append((target_path, staged_path))  # deleted with the staging directory
        if new_digest:
            manifest[name] = new_digest
            renames.append((staged_path, target_path))
    lines = [f"{digest}  {name}\n" if digest else f"{name}\n" for name, digest in manifest.items()]
    write_atomically(staging_directory / MANIFEST_FILE_NAME, "".join(lines).encode())
    renames.insert(
        0, (staging_directory / MANIFEST_FILE_NAME, output_directory / MANIFEST_FILE_NAME)
    )
    for _, destination in renames:
        destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        _apply_renames(renames)
    except KeyboardInterrupt:
        _apply_renames(renames)  # otherwise two runs' files would be mixed
        raise
    if backup_names:
        report_diagnostic(
            "note",
            backup_directory,
            f"holds the earlier {', '.join(backup_names)}, which may have been edited.",
        )
    if outdated_names:
        report_diagnostic(
            "note",
            output_directory,
            f"{', '.join(outdated_names)}: kept from an earlier run, with other tracks.",
        )


def _apply_renames(renames: list[tuple[Path, Path]]) -> None:
    """Consumes `renames`, so that a second call continues an interrupted one."""
    while renames:
        source, destination = renames[0]
        if source.exists():
            source.replace(destination)
        del renames[0]


def _read_manifest(output_directory: Path) -> dict[str, str | None]:
    """Maps the name of each existing result to its digest when written, if that was recorded."""
    path = output_directory / MANIFEST_FILE_NAME
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    matches = filter(None, (re.fullmatch(r"(?:([0-9a-f]{64})  )?(.+)", x) for x in lines))
    return {match[2]: match[1] for match in matches if (output_directory / match[2]).exists()}


def _compute_digest(path: Path) -> str:
    """Returns the SHA-256 digest, or an empty string if `path` does not exist."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_unused_path(directory: Path, prefix: str) -> Path:
    paths = (directory / f"{prefix}-{number}" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
