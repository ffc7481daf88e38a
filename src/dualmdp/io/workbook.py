"""The sheets of an xlsx file as text files, so that one reader serves both."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualmdp.core.errors import InputError

MOST_BYTES = 10**9
"""Of a workbook, once unpacked."""

EXACT = "\x1f"
"""Follows a number that was a number in its cell, so that no decimal comma applies to it.

It counts as white space, which a label loses.
"""
_NEVER_CALCULATED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def sheets_as_text(path: Path, wanted: str | None, folder: Path) -> Iterator[tuple[str, Path, int]]:
    """Each sheet's title, a CSV file with its values, row for row, and its longest row's length."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MOST_BYTES:
            raise InputError(
                f"{path} unpacks to {size / 1e9:.1f} GB; the limit is 1 GB, so save it as CSV"
            )
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if any(_NEVER_CALCULATED.search(archive.read(name)) for name in parts):
            raise InputError(
                f"{path} has formulas without values; open it in a spreadsheet and save it"
            )
    sheets = []
    try:
        with open(path, "rb") as raw, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and other parts we do not read.
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
            for number, sheet in enumerate(book.worksheets):
                if wanted in (None, sheet.title):
                    text = folder / f"{number}.csv"
                    sheets.append((sheet.title, text, _write(sheet, text)))
    except Exception as error:
        raise InputError(f"{path} is not a workbook that can be read ({error})") from None
    if not sheets:
        raise InputError(f"{path} has no sheet {wanted!r}; it has {', '.join(book.sheetnames)}")
    yield from sheets


def _write(sheet: Any, path: Path) -> int:
    widest = 0
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for row in sheet.iter_rows():
            cells = list(map(_text, row))
            while cells and cells[-1] is None:
                cells.pop()
            writer.writerow(cells)
            widest = max(widest, len(cells))
    return widest


def _text(cell: Any) -> Any:
    """A whole number as it is shown, which for the format 000 is with its zeros."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if value % 1:
        return f"{value!r}{EXACT}"
    digits = cell.number_format or ""
    return f"{int(value):0{len(digits) if set(digits) == {'0'} else 1}d}"
