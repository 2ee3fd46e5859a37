"""The manual's commands run and print what it shows, and its lists and links are whole."""

import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import openpyxl
import pytest

from docs.make_tables import pages
from fitd.inference.checks.findings import Finding
from fitd.inference.warnings import RULES
from tests.support.manual import PAGES, ROOT, anchors, blocks, is_excerpt, prose
from tests.support.serving import serving
from tests.support.sources import readings, write

#: A block of commands either fits, and is run here, or installs or deploys.
FITS = ("curl ", "fitd fit ")
SETS_UP = ("make ", "pip ", "pipx ", "npm ", "docker ", "fitd serve ")
OPENAPI = json.loads((ROOT / "openapi/openapi.json").read_bytes())
SCHEMAS = OPENAPI["components"]["schemas"]


def examples():
    for page in PAGES:
        for block in blocks(page, "sh"):
            if not block.startswith(SETS_UP):
                yield pytest.param(block, None, id=page.name)
        for block in blocks(page, "console"):
            command, shown = re.split(r"(?<!\\)\n", block.removeprefix("$ "), maxsplit=1)
            yield pytest.param(command, shown, id=page.name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the files that the examples name."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "examples", folder / "examples")
    data = readings(100)
    columns = {"sensor": ["north", "south"] * 50, "time": data["t"], "signal": data["decay"]}
    write(folder / "readings", columns, [50])
    workbook = openpyxl.Workbook()
    workbook.active.append(["Dose", "A", "B"])
    for dose in (0.1, 0.3, 1, 3, 10, 30, 100):
        workbook.active.append([dose, *(round(100 * dose / (dose + ec50)) for ec50 in (2, 5))])
    workbook.save(folder / "plate.xlsx")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving({"FITD_DATA_ROOT": folder}) as url:
        yield url


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
@pytest.mark.parametrize(("command", "shown"), list(examples()))
def test_an_example_runs(server, folder, command, shown):
    assert command.startswith(FITS)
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
    if shown:
        assert is_excerpt(shown, ran.stdout), ran.stdout
    else:
        assert '"error"' not in ran.stdout


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("k  0.50\nn 2", True),
        ("k ... 2", True),
        ("... 0.5 ...", True),
        ("k 0.5001 n 2", False),
        ("k 0.5", False),
        ("... k", False),
        ("n ...", False),
        ("... n ... k ...", False),
    ],
)
def test_what_is_shown_may_leave_out_only_what_it_marks(shown, agrees):
    assert is_excerpt(shown, "k 0.5 n 2") == agrees


def test_the_example_sources_of_the_docs_ui_run(server):
    content = OPENAPI["paths"]["/v1/fit/source"]["post"]["requestBody"]["content"]
    for example in content["application/json"]["examples"].values():
        reply = httpx.post(f"{server}/v1/fit/source", json=example["value"], trust_env=False)
        assert reply.status_code == 200 and '"error"' not in reply.text, reply.text


def test_the_tables_are_those_of_the_code():
    for path, text in pages():
        assert path.read_text("utf-8") == text, "Run `make generated`."


def warning_codes():
    """Those of the rules, and those that a finding or another step of a fit spells out."""
    spelt = re.compile(r'(?:Notice\(code=|notice\(|\{"code": |messages\[)"(\w+)"')
    sources = (file.read_text("utf-8") for file in ROOT.glob("service/fitd/**/*.py"))
    codes = {code for source in sources for code in spelt.findall(source)}
    return codes | set(RULES) | {finding.code for finding in Finding.__subclasses__()}


def test_each_warning_has_an_entry():
    entries = re.findall(r"(?m)^### `(\w+)`$", prose(ROOT / "docs/checks.md"))
    assert sorted(entries) == sorted(warning_codes())


def test_the_schema_lists_each_warning():
    listed = re.findall(r"`(\w+)`", SCHEMAS["Notice"]["properties"]["code"]["description"])
    assert sorted(listed) == sorted(warning_codes())


#: The objects of the schema that the API's page describes.
IN_THE_REFERENCE = [
    "FitRequest",
    "BatchRequest",
    "BatchMember",
    "CompareRequest",
    "PredictRequest",
    "Points",
    "ParameterOptions",
    "LinearModel",
    "PolynomialModel",
    "FormulaModel",
    "PeaksModel",
    "SplineModel",
    "QuantileLoss",
    "RobustLoss",
    "ElasticNetPenalty",
    "GradientDescentMethod",
    "FitReply",
    "Parameter",
    "Statistics",
    "Tests",
    "Selection",
    "Diagnostics",
    "Predictions",
    "Notice",
    "BatchReply",
    "BatchResult",
    "CompareReply",
    "Ranked",
    "Failed",
]


def test_the_reference_names_each_field():
    named = set(re.findall(r"`(\w+)`", prose(ROOT / "docs/api.md")))
    fields = {field for name in IN_THE_REFERENCE for field in SCHEMAS[name]["properties"]}
    assert fields - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_each_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
