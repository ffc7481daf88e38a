"""A file or a data frame as a table that DuckDB can query, with its header found."""

import csv
import glob
import gzip
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import duckdb
import numpy as np

from dualmdp.core.errors import InputError, show
from dualmdp.core.memory import spare_bytes
from dualmdp.io.archive import as_path
from dualmdp.io.headers import Layout, Needs, chosen_columns, layout_of
from dualmdp.io.workbook import sheets_as_text

MOST_BYTES = 20 * 10**9
"""Of a file, once unpacked."""
MOST_ROWS = 50_000_000
"""Rows of a model, or distinct transitions of a log."""
MOST_COLUMNS = 1000
_HEAD_BYTES, _HEAD_ROWS, _BYTES_PER_ROW = 1 << 18, 100, 500


@dataclass
class Table:
    """Its columns are ``c0, c1, ...``.

    Attributes
    ----------
    text : list of bool
        Whether each column holds text.
    labels : dict
        For a column of Python objects, the object that each of its integer codes stands for.
    file, delimiter, skipped
        For a text file, its path and dialect, and the records up to and including the header.
    """

    name: str
    layout: Layout
    connection: duckdb.DuckDBPyConnection
    source: str
    text: list[bool]
    labels: dict[int, list[Any]] = field(default_factory=dict)
    file: Path | None = None
    delimiter: str = ""
    skipped: int = 0

    def fetch(self, query: str) -> list[Any]:
        """The columns of a query on the table ``t``, as masked arrays."""
        most = min(MOST_ROWS, spare_bytes() // _BYTES_PER_ROW)
        try:
            self.connection.execute(
                f"create or replace temp table found as with t as not materialized ({self.source}) "
                f"select * from ({query}) limit {most + 1}"
            )
        except duckdb.Error as error:
            if not self._relax(str(error)):
                raise self._unreadable(error) from None
            return self.fetch(query)
        if self.connection.sql("select count(*) from found").fetchall()[0][0] > most:
            limit = "the limit" if most == MOST_ROWS else "all that the free memory holds"
            raise InputError(f"{self.name} has more than {most:,} distinct rows, which is {limit}")
        return list(map(np.ma.asarray, self.connection.sql("from found").fetchnumpy().values()))

    def first(self, condition: str, column: int) -> tuple[str, Any]:
        """Where the first row that meets an SQL condition is, and its cell in `column`."""
        numbered = "select row_number() over () - 1 as n, * from t"
        row, cell = self.fetch(
            f"select n, c{column} from ({numbered}) where {condition} order by n limit 1"
        )
        return self.place(row.tolist()), cell.tolist()[0]

    def place(self, rows: Sequence[int]) -> str:
        """Data rows, counted from 0, as the user would count them."""
        numbers = [row + 1 for row in rows]
        if self.file:
            with _open(self.file) as file:
                records = islice(
                    enumerate(csv.reader(file, delimiter=self.delimiter), 1), self.skipped, None
                )
                filled = islice((number for number, record in records if record), max(rows) + 1)
                wanted = set(rows)
                numbers = [number for row, number in enumerate(filled) if row in wanted] or numbers
        if len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1:
            return f"rows {numbers[0]}-{numbers[-1]}"
        listed = ", ".join(map(str, numbers[:5])) + ", ..." * (len(numbers) > 5)
        return f"row{'s' * (len(numbers) > 1)} {listed}"

    def fault(self, place: str, column: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {place}, column {self.layout.names[column]!r}: {problem}")

    def _relax(self, message: str) -> bool:
        """DuckDB's fastest reader takes neither line breaks in cells nor mixed line ends."""
        for symptom, option in (("quoted new lines", "parallel"), ("invalid state", "strict_mode")):
            if symptom in message and f"{option}=true" in self.source:
                self.source = self.source.replace(f"{option}=true", f"{option}=false")
                return True
        return False

    def _unreadable(self, error: Exception) -> InputError:
        message = str(error)
        line = re.search(r"Line: (\d+)", message)
        where = f"{self.name}, row {line[1]}" if line else self.name
        if "Expected Number of Columns" in message or _TOO_WIDE in message:
            if not line:
                self.source = self.source[: self.source.rindex(" where case")]
                where += f", {self.first(f'c{len(self.text)} is not null', 0)[0]}"
            hint = "; is a decimal comma or a label with a comma not in quotes?" * (
                self.delimiter == ","
            )
            return InputError(f"{where}: a row has more cells than the header{hint}")
        if "Invalid unicode" in message:
            return _not_utf8(where)
        if isinstance(error, duckdb.OutOfMemoryException):
            return InputError(f"{self.name} has more distinct rows than the free memory holds")
        reasons = [text for text in message.split("Possible")[0].splitlines() if text.strip()]
        return InputError(f"{where} could not be read: {reasons[-1 if line else 0][:200]}")


_TOO_WIDE = "a cell lies beyond the header"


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
                raise _not_utf8(str(path)) from None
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
        for role in ("state", "action", "next_state"):
            for column in layout.roles.get(role, ()):
                cells = frame[f"c{column}"]
                if cells.dtype == object or cells.dtype == "category":
                    try:
                        codes, found = cells.factorize()
                    except TypeError:
                        raise InputError(
                            f"column {layout.names[column]!r} holds lists or arrays; use tuples"
                        ) from None
                    frame, labels[column] = frame.assign(**{f"c{column}": codes}), [*found, None]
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
    text = [str(kind).startswith(("VARCHAR", "ENUM")) for kind in connection.sql(source).types]
    return Table(name, layout, connection, source, text, labels or {})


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
    for title, text in sheets_as_text(path, sheet, scratch):
        try:
            tables.append(_of_text(connection, f"{path}, sheet {title!r}", text, chosen, needs))
        except InputError as error:
            errors.append(error)
    if len(tables) > 1:
        raise InputError(
            f"{tables[0].name} and {tables[1].name} both hold a table; pick one with sheet="
        )
    if not tables:
        raise errors[0]
    return tables[0]


def _of_text(connection: Any, name: str, path: Path, chosen: Any, needs: Needs) -> Table:
    """The header is the first row that holds our column names, which also tells the delimiter."""
    with _open(path) as file:
        head = file.read(_HEAD_BYTES).splitlines(keepends=True)[:_HEAD_ROWS]
    if "\0" in "".join(head):
        raise _not_utf8(name)
    candidates = [
        (layout_of(record, chosen, needs), number, delimiter)
        for delimiter in ",;\t|"
        for number, record in enumerate(_records(head, delimiter), 1)
    ]
    candidates.sort(key=lambda found: (len(found[0].missing), found[1], -len(found[0].names)))
    layout = _complete(name, [found[0] for found in candidates])
    _, skipped, delimiter = candidates[0]
    # One column more than the header has, to see cells that would otherwise be dropped.
    kinds = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(layout.names) + 1))
    source = (
        f"from read_csv({_quoted(path)}, auto_detect=false, header=false, delim='{delimiter}', "
        f"""quote='"', escape='"', skip={skipped}, columns={{{kinds}}}, null_padding=true, """
        f"compression='{'gzip' if path.suffix.lower() == '.gz' else 'none'}', "
        "hive_partitioning=false, parallel=true, strict_mode=true) "
        f"where case when c{len(layout.names)} is null then true "
        f"when trim(c{len(layout.names)}) = '' then true else error('{_TOO_WIDE}') end"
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


def _open(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: IO[str] = opener(path, "rt", encoding="utf-8-sig", newline="")
    return file


def _quoted(path: Path) -> str:
    """A local file as an SQL string that DuckDB takes for neither a pattern nor an address."""
    return "'" + glob.escape(str(path.absolute())).replace("'", "''") + "'"


def _not_utf8(where: str) -> InputError:
    return InputError(f"{where} is not UTF-8 text; save it again as CSV UTF-8")
