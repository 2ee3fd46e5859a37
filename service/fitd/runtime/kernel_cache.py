"""Where compiled kernels are kept between runs.

Numba's cache notices an edit only in a kernel's own file, ignores the bounds-check setting, and
trusts whatever it reads. So each kernel gets a folder that is named after all that it is built
from, and the folder is sealed with a checksum of its files.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"\nfrom (fitd[\w.]*) import (\([^)]*\)|.*)")
_SEAL = "checksum"
#: The folders that were used last are kept. This many hold about four builds of every kernel.
MAX_FOLDERS = 256


@functools.cache
def source_key(file: str) -> str:
    """A digest of this file, and of each file of fitd that it imports from, however indirectly."""
    files, waiting = {file}, [file]
    while waiting:
        found = _read(waiting.pop()).imported - files
        files |= found
        waiting += found
    return _digest(_read(path).digest for path in sorted(files))


class _Source(NamedTuple):
    digest: bytes
    #: The files of fitd that it imports from.
    imported: frozenset[str]


@functools.cache
def _read(file: str) -> _Source:
    """Every start reads over a hundred files, so paths stay text: `Path` takes thrice as long."""
    with open(file, "rb") as stream:
        text = stream.read()
    modules = []
    for module, names in _IMPORT.findall("\n" + text.decode()):
        path = os.path.join(_PACKAGE, *module.split(".")[1:])
        modules.append(path)
        if os.path.isdir(path):
            words = ["__init__", *re.findall(r"\w+", names)]
            modules += [os.path.join(path, word) for word in words]
    imported = frozenset(filter(os.path.isfile, (f"{module}.py" for module in modules)))
    return _Source(hashlib.sha256(os.fsencode(file) + text).digest(), imported)


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def open_folder(name: str, preferred_root: str) -> Path | None:
    """A writable folder of this name, which is empty unless its files are sound. It lies under
    the preferred root, in the package, or in the user's cache. `None` if none can be written."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [preferred_root, str(_PACKAGE / "__pycache__"), user_cache]
    for root in filter(os.path.isabs, roots):
        folder = Path(root, "fitd-kernels", name)
        with contextlib.suppress(OSError):
            if not _is_sound(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                _remove_least_used(folder.parent)
            # This tests that it can be written, and marks it as used.
            tempfile.NamedTemporaryFile(dir=folder).close()
            return folder
    return None


def seal(folder: Path) -> None:
    """Vouch for what Numba has just written. If that fails, the next run compiles again."""
    with contextlib.suppress(OSError):
        (folder / _SEAL).write_bytes(_checksum(folder))


def _checksum(folder: Path) -> bytes:
    """Of Numba's index files (.nbi) and code files (.nbc)."""
    return _digest(map(Path.read_bytes, sorted(folder.glob("*/*.nb[ic]")))).encode()


def _is_sound(folder: Path) -> bool:
    try:
        return (folder / _SEAL).read_bytes() == _checksum(folder)
    except OSError:
        return False


def _remove_least_used(root: Path) -> None:
    # Another process may be removing them too.
    with contextlib.suppress(FileNotFoundError):
        for folder in sorted(root.iterdir(), key=os.path.getmtime)[:-MAX_FOLDERS]:
            shutil.rmtree(folder, ignore_errors=True)
