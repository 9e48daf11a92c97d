"""Parses delimited text into columns, including the number formats of spreadsheets."""

import contextlib
import csv
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from mvbev.errors import InputError

AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # 1,000: either 1 or 1000
# Thousands separators that cannot be decimal marks: 1,234.5 and 1.234,5 and 1 234
GROUPED_NUMBER = re.compile(
    r"-?\d{1,3}(?:([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|([ '])\d{3}(?:\2\d{3})*([.,]\d+)?)"
)


def escape_cell(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(tuple("=+-@\t\r")) else text


def _normalize_number(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if match := GROUPED_NUMBER.fullmatch(cell):
        return cell.replace(match[1] or match[2], "")
    # The missing values of R, SQL, Python and pandas.
    return "" if cell.lower() in ("na", "null", "none", "<na>") else cell


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    line_numbers: Sequence[int]
    columns: dict[str, list[str] | Float[np.ndarray, "rows"]]  # floats if NumPy parsed every cell
    locate_line: Callable[[int], str]  # formats a line number for a message
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # by column name
    first_frame: int = 0
    lists_frames: bool = False  # else a frame with no row is empty, not unlabelled

    @classmethod
    def parse(
        cls,
        path: Path,
        lines: list[str],
        start: int,
        delimiter: str,
        names: list[str],
        locate_line: Callable[[int], str] | None = None,
        line_offset: int = 0,
    ) -> "Table":
        """Parses the non-empty rows of `lines[start:]`. `line_offset` lines precede `lines`."""
        body = lines[start:]
        locate_line = locate_line or (lambda number: f"{path}, line {line_offset + number}")
        converters: dict = {
            index: int for index, name in enumerate(names) if name in ("frame", "id")
        }
        with contextlib.suppress(ValueError):  # NumPy is faster, but parses only plain numbers
            if body and all(body):
                values = np.loadtxt(body, float, None, delimiter, converters=converters, ndmin=2).T
                columns: dict = dict(zip(names, values, strict=True))
                return cls(path, delimiter, range(start + 1, len(lines) + 1), columns, locate_line)
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
        # A flat list: one list per row would trigger frequent garbage collections.
        cells: list[str] = []
        line_numbers, column_count = [], len(names)
        try:
            for row in reader:
                if "".join(row).strip():
                    if len(row) != column_count:
                        if "".join(row[column_count:]).strip():
                            raise csv.Error(
                                f"more than {column_count} values. Give each column one value"
                            )
                        row = (row + [""] * column_count)[:column_count]
                    cells += row
                    line_numbers.append(start + reader.line_num)
        except csv.Error as error:
            raise InputError(f"{locate_line(start + reader.line_num)}: {error}.") from None
        columns = {name: cells[i::column_count] for i, name in enumerate(names)}
        return cls(path, delimiter, line_numbers, columns, locate_line)

    def parse_strings(self, name: str) -> np.ndarray:
        """Returns cells as `str`, undoing `escape_cell`. The number 2.0 becomes `2`."""
        distinct, indices = np.unique_inverse(np.asarray(self.columns[name]))
        strings = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(cell).strip()) for cell in distinct]
        strings = [x[1:] if x and escape_cell(x[1:]) == x else x for x in strings]
        return np.array(strings, str)[indices]

    def parse_numbers(self, name: str) -> Float[np.ndarray, "rows"]:
        """Returns NaN for an empty cell."""
        try:
            values = np.array(self.columns[name], float)
        except ValueError:
            values = self._parse_localized_numbers(name)
        self.reject_rows(np.isinf(values), f"{name} is infinite. Write a number")
        return values

    def parse_integers(self, name: str) -> Float[np.ndarray, "rows"]:
        cells, values = self.columns[name], self.parse_numbers(name)
        if (
            isinstance(cells, list)
            and any(map(str.isdecimal, cells))
            and not "".join(cells).isdecimal()
        ):
            is_ambiguous = np.array([bool(AMBIGUOUS_NUMBER.fullmatch(cell)) for cell in cells])
            self.reject_rows(is_ambiguous, f"{name} is ambiguous. Remove its thousands separator")
        is_invalid = (values % 1 > 0) | (np.abs(values) >= 2**53)
        self.reject_rows(is_invalid, f"{name} must be an integer below 2^53")
        return values

    def reject_rows(self, mask: Bool[np.ndarray, "rows"], message: str) -> None:
        if mask.any():
            raise InputError(f"{self.locate_row(mask)}: {message}.")

    def locate_row(self, mask: Bool[np.ndarray, "rows"]) -> str:
        """Returns the file and line of the first row in `mask`."""
        return self.locate_line(self.line_numbers[int(mask.argmax())])

    def _parse_localized_numbers(self, name: str) -> Float[np.ndarray, "rows"]:
        """Allows empty cells, and decimal commas where they cannot be thousands separators."""
        cells = [_normalize_number(cell) for cell in self.columns[name]]
        commas_are_decimal = not any("." in cell for cell in cells) and (
            self.delimiter == ";"
            or any("," in c and not AMBIGUOUS_NUMBER.fullmatch(c) for c in cells)
        )
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                values[index] = (cell.replace(",", ".") if commas_are_decimal else cell) or "nan"
            except ValueError:
                raise InputError(
                    f"{self.locate_line(self.line_numbers[index])}: {name} is {cell[:40]!r}. "
                    "Write a plain number, with no unit or thousands separator."
                ) from None
        return values
