"""Expected errors, and how a command reports them without a traceback."""

import contextlib
import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator

from mvbev.diagnostics import collect_diagnostics, logger

RESUME_HINT = "Run the same command to resume."


class InputError(Exception):
    """An input is rejected. The message names the input, the cause and the fix."""


class Stopped(KeyboardInterrupt):
    """A signal has stopped the work. `message` says what was saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(f"{message} {RESUME_HINT}")
        self.signal_number = signal_number


class _ProgressSafeHandler(logging.Handler):
    """Prints mvbev's records above any progress bar. Libraries' records are dropped, because they
    describe routine events, or errors that mvbev reports itself.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] == "mvbev":
            from tqdm import tqdm  # not needed by a command that logs nothing

            tqdm.write(record.getMessage(), sys.stderr)


_HANDLER = _ProgressSafeHandler()


@contextlib.contextmanager
def catch_signals(is_interruptible: bool = False) -> Iterator[list[int]]:
    """Yields a list that receives SIGINT and SIGTERM, in place of their handlers.

    If `is_interruptible`, a SIGINT after the first signal raises `KeyboardInterrupt`.
    """
    numbers: list[int] = []

    def record_signal(number: int, _: object) -> None:
        numbers.append(number)
        if is_interruptible:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, record_signal)
        for number in (signal.SIGINT, signal.SIGTERM) * is_main_thread
    }
    try:
        yield numbers
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Handles SIGINT and SIGTERM after the block, so that it leaves a consistent state."""
    with catch_signals() as numbers:
        yield
    if numbers:
        signal.raise_signal(numbers[0])


@contextlib.contextmanager
def exit_with_message() -> Iterator[None]:
    """Wraps a command: sets up its logging, and turns expected errors into an exit status."""

    def raise_stopped(signal_number: int, _: object) -> None:
        raise Stopped(signal_number, "Stopped.")

    logging.root.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its logger has a handler of its own
    previous_handler = signal.signal(signal.SIGTERM, raise_stopped)
    try:
        with collect_diagnostics() as diagnostics:
            yield
        if ranges := [item.uncovered_range_s for item in diagnostics if item.uncovered_range_s]:
            spans = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in ranges)
            sys.exit(f"error: the results do not cover {spans}, for the reasons above.")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        sys.exit(f"error: {error}" + (f". Free some space. {RESUME_HINT}" if is_full else ""))
    except KeyboardInterrupt as error:
        stopped = error if isinstance(error, Stopped) else Stopped(signal.SIGINT, "Stopped.")
        print(stopped, file=sys.stderr)
        sys.exit(128 + stopped.signal_number)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
