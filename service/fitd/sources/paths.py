"""The files that a path, a folder or a glob names, without ever leaving the data root."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fitd.runtime.budget import Deadline
from fitd.runtime.errors import FitError

GLOB = re.compile(r"[*?[]")
#: Writers keep their own records, such as _SUCCESS and checksums, under names like these.
_HIDDEN = ("_", ".")
#: What shows a folder to be a table of these formats. They keep the files of rows that were deleted
#: or rewritten, and only their log tells which still count.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Located(NamedTuple):
    #: As the caller knows it. Errors show only this.
    name: str
    #: Absolute, and free of links.
    path: str

    def __str__(self) -> str:
        return f'"{self.name}"' if len(self.name) <= 200 else f'"...{self.name[-197:]}"'


def source_error(detail: str) -> FitError:
    return FitError(detail, "/source")


def find_files(source: str, root: Path | None, deadline: Deadline) -> list[Located]:
    """In order of name. Without a root, any file of this machine may be named."""
    path = Path(source)
    if "://" in source or "\0" in source:
        raise source_error("The source should be a path or a glob. URLs are not read.")
    if root is not None:
        path = path.relative_to(root) if path.is_relative_to(root) else path
        if path.anchor or ".." in path.parts:
            raise source_error('The source should be a path within the data root, without "..".')
        root = Path(os.path.realpath(root))
        if not os.path.isdir(root):
            raise source_error("FITD_DATA_ROOT is not a folder. Ask the operator to correct it.")
    # `glob` would follow links out of the root, and its answer would show what is there.
    walk, found = _Walk(root, deadline, set()), [Located("", str(root or Path.cwd()))]
    for part in path.parts:
        found = list({match for place in found for match in walk.matches(place, part)})
    files = sorted({file for place in found for file in walk.files(place)})
    if not files:
        raise source_error(f"No file matches {Located(source, '')}. Check the path.")
    return files


class _Walk(NamedTuple):
    root: Path | None
    deadline: Deadline
    #: The folders that are known to be in no table with a log.
    plain: set[Path]

    def enter(self, folder: Located, name: str) -> Located:
        self.deadline.check()
        real = os.path.realpath(os.path.join(folder.path, name))
        place = Located(os.path.join(folder.name, name), real)
        if self.root is not None and not Path(real).is_relative_to(self.root):
            raise source_error(
                f"{place} is a link that leaves the data root. Name the source so as to avoid it."
            )
        return place

    def names(self, folder: Located) -> list[str]:
        self.refuse_logged_table(folder)
        try:
            return sorted(os.listdir(folder.path))
        except OSError as error:
            raise source_error(f"The folder {folder} cannot be read: {error.strerror}.") from None

    def refuse_logged_table(self, folder: Located) -> None:
        for path in (Path(folder.path), *Path(folder.path).parents):
            if path in self.plain or (self.root and not path.is_relative_to(self.root)):
                return
            self.plain.add(path)
            for pattern, name in _TABLE_LOGS.items():
                if glob.glob(pattern, root_dir=path):
                    raise source_error(
                        f"The source is in a {name} table, whose files may hold rows that were "
                        "deleted. Export the table to plain Parquet, and fit that."
                    )

    def matches(self, folder: Located, part: str) -> Iterable[Located]:
        if not os.path.isdir(folder.path):
            return []
        if part == "**":
            return [place for place in self.below(folder) if os.path.isdir(place.path)]
        if os.path.lexists(os.path.join(folder.path, part)):
            return [self.enter(folder, part)]
        names = fnmatch.filter(self.names(folder), part) if GLOB.search(part) else []
        return [self.enter(folder, name) for name in names if not _is_record(folder, name)]

    def below(self, place: Located, above: tuple[str, ...] = ()) -> Iterator[Located]:
        """The place, and all that it holds."""
        if place.path in above:
            raise source_error(f"{place} is a link to a folder above it. Remove the link.")
        yield place
        for name in self.names(place) if os.path.isdir(place.path) else ():
            if not _is_record(place, name):
                yield from self.below(self.enter(place, name), (*above, place.path))

    def files(self, place: Located) -> Iterator[Located]:
        return (found for found in self.below(place) if not os.path.isdir(found.path))


def _is_record(folder: Located, name: str) -> bool:
    """Whether an entry that was not named outright is a writer's record, and so holds no rows."""
    if not name.startswith(_HIDDEN):
        return False
    path = os.path.join(folder.path, name)
    if name.endswith(".parquet") or os.path.islink(path) or os.path.isdir(path):
        # Skipping it could lose rows. Reading it could add those of an unfinished write.
        raise source_error(
            f"{Located(os.path.join(folder.name, name), '')} is hidden, and may or may not belong "
            "to the data. Rename or move it, or use a glob that does not match it."
        )
    return True
