"""Opens a file or a data frame as a `Table`, and finds its header."""

import csv
import glob
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import duckdb

from dualmdp.core.errors import InputError, show
from dualmdp.core.memory import spare_bytes
from dualmdp.io.archive import as_path
from dualmdp.io.headers import Layout, Needs, chosen_columns, layout_of
from dualmdp.io.table import TOO_WIDE, Table, not_utf8, open_text
from dualmdp.io.workbook import sheets_as_text

MOST_BYTES = 20 * 10**9
"""Of a file, once unpacked."""


MOST_COLUMNS = 1000


_HEAD_BYTES, _HEAD_ROWS = 1 << 18, 100


@contextmanager
def opened(source: Any, columns: Any, needs: Needs, sheet: str | None = None) -> Iterator[Table]:
    chosen = chosen_columns(columns)
    with tempfile.TemporaryDirectory() as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
            "memory_limit": f"{max(spare_bytes() // 3, 10**8)}B",
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("set enable_progress_bar = false")
            if hasattr(source, "columns"):
                yield _of_frame(connection, source, chosen, needs)
                return
            if not isinstance(source, str) and not hasattr(source, "__fspath__"):
                raise InputError(f"{show(source)} is neither the path of a file nor a data frame")
            path = as_path(source)
            try:
                table = _of_file(connection, path, chosen, needs, sheet, Path(scratch))
            except UnicodeDecodeError:
                raise not_utf8(str(path)) from None
            except (OSError, EOFError, zlib.error, zipfile.BadZipFile, duckdb.Error) as error:
                reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
                raise InputError(f"{path} could not be read ({reason})") from None
            yield table


def _of_frame(connection: Any, frame: Any, chosen: Any, needs: Needs) -> Table:
    pandas = hasattr(frame, "iloc")
    if pandas and any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    frame = frame.collect() if not pandas and hasattr(frame, "collect") else frame
    layout = _complete("the data frame", [layout_of(list(map(str, frame.columns)), chosen, needs)])
    labels = {}
    if pandas:
        frame = frame.set_axis([f"c{i}" for i in range(frame.shape[1])], axis=1)
        for column, (name, cells) in enumerate(list(frame.items())):
            plain = cells.dtype.kind in "biuf" or str(cells.dtype).startswith("str")
            if not plain and column in layout.labelling:
                try:
                    codes, found = cells.factorize()
                except TypeError:
                    problem = f"column {layout.names[column]!r} holds lists or arrays; use tuples"
                    raise InputError(problem) from None
                frame, labels[column] = frame.assign(**{name: codes}), [*found, None]
            elif not plain and cells.dtype.kind not in "Mm":
                frame = frame.assign(**{name: cells.astype("string")})
    elif hasattr(frame, "__arrow_c_stream__"):  # Through the stream, PyArrow is not needed.
        frame = SimpleNamespace(__arrow_c_stream__=frame.__arrow_c_stream__)
    try:
        connection.register("frame", frame)
    except duckdb.Error as error:
        raise InputError(
            f"the data frame could not be read ({str(error).splitlines()[0]})"
        ) from None
    return _typed("the data frame", layout, connection, "frame", labels)


def _typed(name: str, layout: Layout, connection: Any, origin: str, labels: Any = None) -> Table:
    source = f"from {origin} as given({', '.join(f'c{i}' for i in range(len(layout.names)))})"
    kinds = list(map(str, connection.sql(source).types))
    for column in layout.labelling:
        if kinds[column].startswith(("STRUCT", "MAP", "DECIMAL", "INTERVAL", "TIMESTAMP WITH")):
            raise InputError(
                f"{name}, column {layout.names[column]!r}: labels of "
                f"type {kinds[column]} would not "
                "come back as they are; cast them to text or integers, with a column for each part"
            )
    text = [kind.startswith(("VARCHAR", "ENUM")) for kind in kinds]
    dated = {column for column, kind in enumerate(kinds) if kind == "DATE"}
    return Table(name, layout, connection, source, text, labels or {}, dated=dated)


def _of_file(
    connection: Any, path: Path, chosen: Any, needs: Needs, sheet: str | None, scratch: Path
) -> Table:
    kind, size = path.suffix.lower(), path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if kind in (".xls", ".ods", ".numbers", ".zip", ".json"):
        raise InputError(f"{path} is not in a format that can be read; use CSV, xlsx or Parquet")
    if kind == ".gz" and size:
        with open(path, "rb") as file:
            sample = file.read(1 << 16)
        size = size * len(zlib.decompressobj(31).decompress(sample)) // len(sample)
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds about {size / 1e9:.0f} GB; the limit is {MOST_BYTES // 10**9} GB"
        )
    if kind in (".parquet", ".pq"):
        origin = f"read_parquet({_quoted(path)}, hive_partitioning=false)"
        layout = layout_of(connection.sql(f"from {origin}").columns, chosen, needs)
        return _typed(str(path), _complete(str(path), [layout]), connection, origin)
    if kind not in (".xlsx", ".xlsm"):
        return _of_text(connection, str(path), path, chosen, needs)
    tables, errors = [], []
    for title, text, width in sheets_as_text(path, sheet, scratch):
        try:
            tables.append(
                _of_text(connection, f"{path}, sheet {title!r}", text, chosen, needs, width)
            )
        except InputError as error:
            errors.append(error)
    if len(tables) > 1:
        raise InputError(
            f"{tables[0].name} and {tables[1].name} both hold a table; pick one with sheet="
        )
    if not tables:
        raise errors[0]
    return tables[0]


def _of_text(
    connection: Any, name: str, path: Path, chosen: Any, needs: Needs, width: int = 0
) -> Table:
    """The header is the first row that holds our column names, which also tells the delimiter.

    Rows may have `width` cells even if the header has fewer.
    """
    with open_text(path) as file:
        head = file.read(_HEAD_BYTES).splitlines(keepends=True)[:_HEAD_ROWS]
    if "\0" in "".join(head):
        raise not_utf8(name)
    candidates = [
        (layout_of(record, chosen, needs), number, delimiter)
        for delimiter in ",;\t|"
        for number, record in enumerate(_records(head, delimiter), 1)
    ]
    candidates.sort(key=lambda found: (len(found[0].missing), found[1], -len(found[0].names)))
    layout = _complete(name, [found[0] for found in candidates])
    _, skipped, delimiter = candidates[0]
    layout = replace(layout, names=[*layout.names, *[""] * (width - len(layout.names))])
    # One column more than the header has, to see cells that would otherwise be dropped.
    kinds = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(layout.names) + 1))
    source = (
        f"from read_csv({_quoted(path)}, auto_detect=false, header=false, delim='{delimiter}', "
        f"""quote='"', escape='"', skip={skipped}, columns={{{kinds}}}, null_padding=true, """
        f"compression='{'gzip' if path.suffix.lower() == '.gz' else 'none'}', "
        "hive_partitioning=false, parallel=true, strict_mode=true) "
        f"where case when c{len(layout.names)} is null then true "
        f"when trim(c{len(layout.names)}) = '' then true else error('{TOO_WIDE}') end"
    )
    text = [True] * len(layout.names)
    return Table(name, layout, connection, source, text, {}, path, delimiter, skipped)


def _records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    try:
        for record in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield record[: MOST_COLUMNS + 1]
    except csv.Error:
        return


def _complete(name: str, layouts: Sequence[Layout]) -> Layout:
    """The first layout, which is the best, if nothing is wrong with it."""
    if not layouts:
        raise InputError(f"{name} is empty, or its first line is too long to be a header")
    layout = layouts[0]
    if len(layout.names) > MOST_COLUMNS:
        raise InputError(f"{name} has more than {MOST_COLUMNS:,} columns, which is the limit")
    mend = "name the columns, as in columns={'state': 'stock', 'reward': 'margin'}"
    if layout.missing:
        raise InputError(
            f"{name} has no header with a column for {', '.join(layout.missing)}; the nearest is "
            f"{show(list(layout.names))}. Add a header, or {mend}"
        )
    if layout.clash:
        raise InputError(f"{name} is ambiguous: {layout.clash}; {mend}")
    return layout


def _quoted(path: Path) -> str:
    """A local file as an SQL string that DuckDB takes for neither a pattern nor an address."""
    return "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"
