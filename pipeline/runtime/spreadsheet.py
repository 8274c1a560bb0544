"""Lines of CSV that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

FORMULA_STARTS = tuple("=+-@\t\r")


def csv_line(cells: Iterable[object]) -> str:
    """Return a line of CSV, in which an apostrophe keeps a spreadsheet from running a name such as =1+1."""
    text = io.StringIO()
    escaped = (f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in cells)
    csv.writer(text).writerow(escaped)
    return text.getvalue()
