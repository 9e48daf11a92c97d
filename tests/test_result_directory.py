"""Results in an output directory survive failures, signals and manual edits."""

import errno
from pathlib import Path

import pytest

from mvbev.diagnostics import collect_diagnostics, report_diagnostic
from mvbev.result_directory import stage_results

NAMES = ["a.csv", "nested/b.csv"]
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def write_results(directory, content, names=NAMES, error=None):
    with stage_results(directory, NAMES) as results:
        for name in names:
            (results.directory / name).write_bytes(content)
        if error:
            raise error


@pytest.mark.parametrize("error", [KeyboardInterrupt(), DISK_FULL])
def test_partial_results_do_not_replace_complete_ones(tmp_path, error):
    write_results(tmp_path, b"old")
    with pytest.raises(type(error)):
        write_results(tmp_path, b"new", ["a.csv"], error)
    expected = {"a.csv": b"old", "nested/b.csv": b"old", "partial-1/a.csv": b"new"}
    assert read_files(tmp_path) == expected


def test_uncovered_time_makes_results_partial(tmp_path):
    write_results(tmp_path, b"old", ["a.csv"])
    with collect_diagnostics():
        report_diagnostic("skipped", "v.mp4", "a gap", (1, 3))
        write_results(tmp_path, b"new", ["a.csv"])
    assert read_files(tmp_path) == {"a.csv": b"old", "partial-1/a.csv": b"new"}


def test_complete_results_replace_all_earlier_ones_despite_a_signal(tmp_path, monkeypatch):
    write_results(tmp_path, b"old")
    replace = Path.replace

    def replace_and_interrupt(source, destination):
        replace(source, destination)
        if destination == tmp_path / "a.csv":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_results(tmp_path, b"new", ["a.csv"])
    assert read_files(tmp_path) == {"a.csv": b"new"}


@pytest.mark.parametrize("has_digests", [True, False])
def test_edited_result_is_backed_up_once(tmp_path, has_digests):
    write_results(tmp_path, b"same")
    if not has_digests:
        (tmp_path / ".written").write_text("\n".join(NAMES))
    (tmp_path / "a.csv").write_bytes(b"edited")
    write_results(tmp_path, b"same")
    write_results(tmp_path, b"new")
    assert read_files(tmp_path) == dict.fromkeys(NAMES, b"new") | {"backup-1/a.csv": b"edited"}
