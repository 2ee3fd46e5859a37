"""The examples in the README and the docs run, and print what they show."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.make_tables import pages
from tests.support.serving import serving
from tests.support.sources import readings, write

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def examples():
    """Blocks that call the service or fit files. The rest install or deploy."""
    for page in PAGES:
        for kind, block in re.findall(r"(?s)```(sh|console)\n(.*?)```", page.read_text("utf-8")):
            command, shown = block[2:].split("\n", 1) if kind == "console" else (block, None)
            if command.startswith(("curl ", "fitd fit ")):
                yield pytest.param(command, shown, id=page.name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the files that the examples name."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "examples", folder / "examples")
    data = readings(100)
    write(folder / "readings", {"time": data["t"], "signal": data["decay"]}, [50])
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving({"FITD_DATA_ROOT": folder}) as url:
        yield url


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
@pytest.mark.parametrize(("command", "shown"), list(examples()))
def test_an_example_runs(server, folder, command, shown):
    # An example that shows its reply may show an error.
    script = f"""set -e
        fitd() {{ "$PYTHON" -m fitd "$@"; }}
        curl() {{ command curl -sS {"" if shown else "--fail-with-body"} "$@"; }}
        {command.replace("localhost:8000", server)}"""
    env = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "service")}
    ran = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert shown or '"error"' not in ran.stdout
    if shown:
        texts = [json.dumps(json.loads(t)) if t.startswith("{") else t for t in (ran.stdout, shown)]
        found, wanted = ([float(number) for number in NUMBER.findall(text)] for text in texts)
        assert found == pytest.approx(wanted, rel=1e-9)
        assert NUMBER.sub("", texts[0]).split() == NUMBER.sub("", texts[1]).split()


def test_the_tables_are_those_of_the_code():
    for path, text in pages():
        assert path.read_text("utf-8") == text, "Run `make generated`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
