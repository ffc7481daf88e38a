"""Stored files: a zip of NumPy arrays and one JSON document. Opening one runs no code."""

import json
import os
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from dualmdp.core.errors import InputError, show
from dualmdp.core.goal import Goal
from dualmdp.core.snapshot import Snapshot
from dualmdp.core.units import Units

VERSION = 2
"""The newest format. It added the criteria other than a plain discount, and durations."""

_OPENED_BY = {
    "result": "dualmdp.load",
    "checkpoint": "running the same learn(..., checkpoint=) again",
    "learner": "Learner.load",
}
FilePath = str | os.PathLike[str]
_Returned = TypeVar("_Returned")
_PAUSES = 0.01, 0.05, 0.2, 0.5, 1.0, 1.5
"""Seconds between tries. On Windows, a scanner or a backup locks a new file for a moment."""


class LockedError(InputError):
    """A file could not be written for lack of access, which may come back."""


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise InputError(f"{show(path)} is not the path of a file")
    return Path(path)


def _retrying(action: Callable[[], _Returned]) -> _Returned:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


@contextmanager
def sole_use(path: Path) -> Iterator[None]:
    """Keep other runs off a checkpoint. The system lifts the lock if this process is killed."""
    import filelock

    target = path.resolve()
    marker = target.with_name(f".{target.name}.lock")
    lock = filelock.FileLock(marker)
    try:
        # Where no lock can be made, either a write fails and says why, or none is needed.
        if target.parent.is_dir():
            lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"the checkpoint {path} is in use by another run; wait for that run to end, "
            "or give this one another path"
        ) from None
    except OSError:
        pass
    try:
        yield
    finally:
        if lock.is_locked:
            with suppress(OSError):
                marker.unlink()
            lock.release()


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = as_path(path).resolve()
    draft = target.with_name(f".{target.name}.tmp")
    try:
        with _retrying(lambda: draft.open("wb")) as file:
            with suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _retrying(lambda: os.replace(draft, target))
    except OSError as error:
        kind = LockedError if isinstance(error, PermissionError) else InputError
        raise kind(
            f"{os.fspath(path)} could not be written ({error.strerror or error}); "
            "any earlier version of it is unchanged"
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def version_for(goal: Goal | Units) -> int:
    """The oldest format that can say it, so that an older dualmdp opens all that it understands."""
    units = Units.of(goal) if isinstance(goal, Goal) else goal
    return 2 if units.suffix or units.duration else 1


def write(path: FilePath, kind: str, state: Snapshot, version: int = 1) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def store_array(value: np.ndarray[Any, Any] | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.namelist())}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"array": name}

        document = {"format": f"dualmdp {kind}", "version": version, "state": state}
        archive.writestr("dualmdp.json", json.dumps(document, default=store_array))


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[Snapshot]:
    """The stored state, to be made sense of within the block."""
    name = os.fspath(as_path(path))
    with blaming(name, kind):
        with _retrying(lambda: zipfile.ZipFile(name)) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")

            def fetch(value: dict[str, Any]) -> Any:
                if value.keys() != {"array"}:
                    return value
                with archive.open(value["array"]) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # Reaching the end is what checks the checksum.
                return array

            document = json.loads(archive.read("dualmdp.json"), object_hook=fetch)
        found = document["format"].removeprefix("dualmdp ")
        if found != kind:
            raise InputError(f"{name} is a {found}, not a {kind}; open it by {_OPENED_BY[found]}")
        if document["version"] > VERSION:
            raise InputError(
                f"{name} was written by a newer version of dualmdp; upgrade to open it"
            )
        yield document["state"]


@contextmanager
def blaming(path: FilePath, kind: str) -> Iterator[None]:
    """Put what goes wrong in making sense of a file down to the file."""
    name = os.fspath(path)
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{name} could not be read ({error.strerror})") from None
    except Exception as error:
        raise InputError(
            f"{name} is cut short, damaged or not a dualmdp {kind} ({error}); it was left as it is"
        ) from error
