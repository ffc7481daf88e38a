"""The sheets of an xlsx file as text files, so that one reader serves both."""

import csv
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualmdp.core.errors import InputError

MOST_BYTES = 10**9
"""Of a workbook, once unpacked."""


def sheets_as_text(path: Path, wanted: str | None, folder: Path) -> Iterator[tuple[str, Path]]:
    """Each sheet's title and a CSV file with its values, row for row."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MOST_BYTES:
        raise InputError(
            f"{path} unpacks to {size / 1e9:.1f} GB; the limit is 1 GB, so save it as CSV"
        )
    sheets = []
    try:
        with open(path, "rb") as raw, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and other parts we do not read.
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
            for number, sheet in enumerate(book.worksheets):
                if wanted in (None, sheet.title):
                    sheets.append((sheet.title, folder / f"{number}.csv"))
                    _write(sheet, sheets[-1][1])
    except Exception as error:
        raise InputError(f"{path} is not a workbook that can be read ({error})") from None
    if not sheets:
        raise InputError(f"{path} has no sheet {wanted!r}; it has {', '.join(book.sheetnames)}")
    yield from sheets


def _write(sheet: Any, path: Path) -> None:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for row in sheet.iter_rows():
            cells = list(map(_text, row))
            while cells and cells[-1] is None:
                cells.pop()
            writer.writerow(cells)


def _text(cell: Any) -> Any:
    """A whole number as it is shown, which for the format 000 is with its zeros."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        return value
    digits = cell.number_format or ""
    return f"{int(value):0{len(digits) if set(digits) == {'0'} else 1}d}"
