"""The Python in the README and in its own page runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8")))
    names = {}
    exec(code.replace("http://127.0.0.1:8000", server), names)
    assert names["fit"].converged and not names["fit"].warnings
