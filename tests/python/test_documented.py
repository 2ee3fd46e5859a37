"""The Python in the README and the docs runs."""

import shutil

import pytest

from fitd import Fit
from tests.support.manual import PAGES, ROOT, blocks

#: `tests.clients.check` runs the generated clients, and the contributors' page shows fragments.
OTHERS = ("clients.md", "CONTRIBUTING.md")
WITH_PYTHON = [page for page in PAGES if blocks(page, "python") and page.name not in OTHERS]


@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_the_examples_run(page, server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    names = {}
    for code in blocks(page, "python"):
        exec(code.replace("http://127.0.0.1:8000", server), names)
        for fit in (value for value in names.values() if isinstance(value, Fit)):
            assert fit.converged and not fit.warnings
