"""Kernels are compiled once, and no state of the cache gives a stale answer or breaks a run."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from fitd.runtime import jit, kernel_cache
from fitd.solvers.linalg.factors import cholesky


def first(values):
    return values[0]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_CHOSEN_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_KERNELS", [])
    return tmp_path / "fitd-kernels"


def compiles():
    """Declare and call a kernel, as a new process would. Gives whether it had to be compiled."""
    declared = jit.kernel(jit.read(1))(first)
    assert declared(np.array([7.0])) == 7.0
    return not declared.load().stats.cache_hits


def test_a_kernel_is_compiled_once_and_leaves_numba_as_it_was(root):
    before = numba.config.CACHE_DIR, dict(os.environ)
    assert [compiles(), compiles()] == [True, False]
    assert before == (numba.config.CACHE_DIR, dict(os.environ))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "checksum"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-400] + bytes(400)])
def test_a_damaged_file_costs_one_compilation(root, pattern, damage):
    compiles()
    (file,) = root.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_bounds_checks_have_a_cache_of_their_own(root, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    compiles()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        jit.kernel(jit.read(1))(first)(np.empty(0))


def test_a_read_only_install_uses_the_users_cache_or_none(root, tmp_path, monkeypatch):
    # No folder can be made inside a file, whoever runs the test.
    unwritable = tmp_path / "file"
    unwritable.touch()
    monkeypatch.setattr(jit, "_CHOSEN_CACHE", str(unwritable))
    monkeypatch.setattr(kernel_cache, "_PACKAGE", unwritable)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setenv("XDG_CACHE_HOME", str(unwritable))
    assert [compiles(), compiles()] == [True, True]


def test_stale_folders_go_and_those_in_use_stay(root):
    compiles()
    for number in range(kernel_cache.MAX_FOLDERS + 5):
        (root / f"stale-{number}").mkdir()
        os.utime(root / f"stale-{number}", (number, number))
    kernel_cache.open_folder("new", str(root.parent))
    assert len(list(root.iterdir())) == kernel_cache.MAX_FOLDERS
    assert not compiles()


def test_an_edit_in_an_imported_file_reaches_the_kernel(tmp_path):
    package = tmp_path / "fitd"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(jit.__file__).parent, package / "runtime", ignore=ignored)
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from fitd.constants import FACTOR\n")
    (package / "scaling.py").write_text(
        "from fitd import middle\nfrom fitd.runtime.jit import FLOAT, kernel\n"
        "scale = kernel(FLOAT)(lambda x: middle.FACTOR * x)\n"
    )

    def run(factor):
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        command = [sys.executable, "-Bc", "from fitd.scaling import scale; print(scale(1.0))"]
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return float(done.stdout), done.stderr.count("compiling")

    assert [run(2), run(2), run(3)] == [(2, 1), (2, 0), (3, 1)]


def test_a_kernel_pickles_by_name():
    assert pickle.loads(pickle.dumps(cholesky)) is cholesky
