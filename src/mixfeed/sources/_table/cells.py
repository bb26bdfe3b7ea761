"""The lists and numbers that a table's cells hold as text."""

from __future__ import annotations

import ast
import math
import re
from typing import Any

from mixfeed._base.errors import SourceError

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
SHOWN_NUMBER = re.compile(
    r"""
    [-+\N{MINUS SIGN}\N{EN DASH}(']? [$€£¥₹]? \s? -?
    \d+ ([.,'\N{FULLWIDTH FULL STOP}\N{RIGHT SINGLE QUOTATION MARK}\s]\d+)* ([eE][-+]?[0-9]+)?
    \s? [%$€£¥₹]? [-)]?
    """,
    re.VERBOSE,
)
"""As a spreadsheet shows one: ``1.234,25``, ``15%``, ``$20.50``."""
BLANK_MARKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "?"}
NOT_GIVEN = {*BLANK_MARKS, "none"}
"""Among numbers. Among names, ``none`` is often a class."""
PLAIN_NUMBERS = "Save it with decimal points, and no unit or mark between thousands"

_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+(e[-+]?[0-9]+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_THOUSANDS_POINT = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


class CellError(Exception):
    """A cell cannot be read. The message reads on from the row's name."""


def as_list(cell: Any, separator: str | None = None) -> list[Any] | None:
    """The entries of a cell that holds a list, perhaps written as Python or NumPy prints one. Else None."""
    if isinstance(cell, str) and cell[:1] == "[" and cell[-1] == "]":
        try:
            cell = ast.literal_eval(cell if "," in cell else re.sub(r"(?<=[\d'\"\]])\s+(?=[-\d'\"\[])", ",", cell))
        except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            return None
    elif separator and not isinstance(cell, list):
        return [piece.strip() for piece in str("" if cell is None else cell).split(separator) if piece.strip()]
    return cell if isinstance(cell, list) else None


def as_number(cell: Any) -> float:
    """NaN for a blank cell."""
    if cell is None or isinstance(cell, (int, float)):
        return math.nan if cell is None else cell
    text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if NUMBER.fullmatch(text):
        return float(text)
    if text in NOT_GIVEN or text in _TRUTH:
        return _TRUTH.get(text, math.nan)
    advice = PLAIN_NUMBERS if SHOWN_NUMBER.fullmatch(text) else "Mend it"
    raise CellError(f"has {cell!r} where a number belongs. {advice}")


class Numbers:
    """Reads cells that must each be one number, so that a comma cannot part a list."""

    def __init__(self) -> None:
        self._has_decimal_commas = False
        self._in_doubt: str | None = None

    def read(self, cell: Any) -> float:
        if not (isinstance(cell, str) and "," in cell and _DECIMAL_COMMA.fullmatch(cell.lower())):
            return as_number(cell)
        if _THOUSANDS_COMMA.fullmatch(cell):
            self._in_doubt = self._in_doubt or cell
        else:
            self._has_decimal_commas = True
        return float(cell.replace(",", "."))

    def check(self) -> None:
        """After the last cell: ``1,234`` has a decimal comma only if another cell plainly has."""
        if self._in_doubt and not self._has_decimal_commas:
            raise SourceError(f"the comma in its cell {self._in_doubt!r} may mark thousands. {PLAIN_NUMBERS}.")


class ThousandsPoints:
    """Watches a column for 1200 written as ``1.200``. Spreadsheets that do so save with semicolons or tabs."""

    def __init__(self) -> None:
        self._in_doubt: str | None = None
        self._has_no_point = False
        self._is_cleared = False

    def see(self, cell: str) -> None:
        if self._is_cleared or not cell:
            return
        if _THOUSANDS_POINT.fullmatch(cell):
            self._in_doubt = self._in_doubt or cell
        elif "." in cell:
            self._is_cleared = True
        else:
            self._has_no_point = True

    @property
    def in_doubt(self) -> str | None:
        """Such a cell, if no other has a point that is plainly decimal. Fixed decimals would give every cell one."""
        return self._in_doubt if self._has_no_point and not self._is_cleared else None
