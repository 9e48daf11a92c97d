"""Findings of input checks that do not stop the work. A rejection raises `InputError` instead."""

import contextlib
import contextvars
import dataclasses
import logging
from collections.abc import Iterator
from typing import Literal

logger = logging.getLogger("mvbev")


@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """`repaired`: the result is right. `skipped`: it lacks a part. `note`: it needs a check."""

    outcome: Literal["repaired", "skipped", "note"]
    source: str  # the file or camera
    message: str  # the finding, and what was done about it
    uncovered_range_s: tuple[float, float] | None = None  # time for which there is no result

    def __str__(self) -> str:
        return f"{self.outcome}: {self.source}: {self.message}"


_collected = contextvars.ContextVar[list[Diagnostic]]("diagnostics")


def report_diagnostic(
    outcome: Literal["repaired", "skipped", "note"],
    source: object,
    message: str,
    uncovered_range_s: tuple[float, float] | None = None,
) -> None:
    """Logs a `Diagnostic`. Inside `collect_diagnostics`, a second pass over a file repeats none."""
    diagnostic = Diagnostic(outcome, str(source), message, uncovered_range_s)
    collected = _collected.get([])
    if diagnostic not in collected:
        collected.append(diagnostic)
        logger.warning("%s", diagnostic)


@contextlib.contextmanager
def collect_diagnostics() -> Iterator[list[Diagnostic]]:
    """Yields the list of diagnostics that this thread reports. Nested calls share one list."""
    token = _collected.set(_collected.get([]))
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)
