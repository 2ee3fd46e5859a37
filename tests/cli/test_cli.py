"""`fitd fit`, run as a process."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitd.problem.spec import FitSpec
from fitd.schema.options import Loss
from fitd.schema.requests import TableOptions
from tests.support.sample_files import CLEAN, NAMED, X, Y, text, upload

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "fitd"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT / "service")}


def fitd(*arguments, given=b"", **variables):
    given = given.encode() if isinstance(given, str) else given
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=given,
        capture_output=True,
        env=ENVIRONMENT | variables,
        cwd=ROOT,
        timeout=120,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("form", ["utf-16", "xlsx"])
def test_json_is_the_services_reply(client, tmp_path, form):
    (path := tmp_path / "données 1").write_bytes(NAMED[form])
    options = {"include": ["covariance", "residuals"]}
    flags = ["--x=dose", "--degree=2", "--method=qr", "--options", json.dumps(options)]
    status, output, _ = fitd("fit", path, *flags, "--json")
    options |= {"model": {"type": "polynomial", "degree": 2}, "method": "qr"}
    assert status == 0
    assert json.loads(output) == upload(client, NAMED[form], x="dose", options=options).json()


def test_a_request_on_standard_input_and_flags_over_it(client):
    request = {"x": X, "y": Y, "loss": "linf"}
    _, output, _ = fitd("fit", "-", "--loss=l1", "--json", given=json.dumps(request))
    assert json.loads(output) == client.post("/v1/fit", json=request | {"loss": "l1"}).json()


def test_the_report_has_parameters_intervals_norms_and_warnings(client):
    content = text(head="温度\x1b[2J,y\n") + "1,NA\n"
    status, output, _ = fitd("fit", "-", "--missing=drop", given=content)
    reply = upload(client, CLEAN).json()
    slope = reply["parameters"]["Dose"]
    row = next(line for line in output.splitlines() if line.startswith("温度"))
    assert status == 0
    assert list(map(float, row.split()[1:5])) == pytest.approx(
        [slope["value"], slope["standard_error"], *slope["interval"]], rel=1e-3
    )
    assert f"linf {reply['residual_norms']['linf']:.6g}" in output
    assert "rows_dropped" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("arguments", "given", "cause"),
    [
        (["absent.csv"], "", "absent.csv: No such file"),
        (["-"], CLEAN.replace("8.0", "ND"), 'Row 4, column "Response"'),
        (["-", "--model=cubic"], CLEAN, "four_pl"),
        (["-", "--loss=l1", '--options={"loss": "l2"}'], CLEAN, "Give it once"),
        (["-", "--plot=fit.gif"], CLEAN, ".svg or .png"),
        (["-"], CLEAN.replace("8.0", "NA"), "Set --missing drop"),
        (["-", "--loss=l1", "--loss=l2"], CLEAN, "--loss is given twice"),
    ],
    ids=["no file", "bad cell", "bad model", "conflict", "bad picture", "advice", "twice"],
)
def test_errors_go_to_standard_error(arguments, given, cause):
    status, output, errors = fitd("fit", *arguments, given=given)
    assert (status > 0, output) == (True, "")
    assert cause in errors
    assert "Traceback" not in errors


def test_a_damaged_parquet_footer_is_named(tmp_path):
    content = NAMED["parquet with others"].replace(b"element", b"elem\xffnt")
    (path := tmp_path / "a.parquet").write_bytes(content)
    assert fitd("fit", path)[::2] == (
        1,
        "fitd: The Parquet file is damaged or cut short. Write it again.\n",
    )


def test_a_failed_group_is_reported_beside_the_others():
    content = text("a,{x},{y}", "g,x,y\n") + "b,1,?\n"
    status, output, errors = fitd("fit", "-", "--group-by=g", given=content)
    assert status == 3
    assert re.search(r"^a +-?[0-9.]+ ± .* 6 .*\nb .* No fit$", output, re.MULTILINE)
    assert 'b: Row 8, column "y"' in errors


def test_a_wide_table_gives_a_table_and_a_picture(client, tmp_path):
    content, table, picture = text("{x},{y},{n}", "x,a,b\n"), tmp_path / "t.csv", tmp_path / "p.svg"
    flags = ["--x=x", "--y=a", "--y=b", "--csv", table, "--csv-decimal=,", "--plot", picture]
    status, output, _ = fitd("fit", "-", *flags, "--y-scale=log", given=content)
    assert (status, [line[0] for line in output.splitlines()[3:5]]) == (0, ["a", "b"])
    paths = {table: "/v1/fit/file?format=csv&csv_decimal=,", picture: "/v1/plot/file?y_scale=log"}
    for file, path in paths.items():
        assert file.read_bytes() == upload(client, content, path, x="x", y=["a", "b"]).content


def test_the_table_does_not_replace_the_data(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN)
    assert (fitd("fit", path, "--csv", path)[0], path.read_text()) == (1, CLEAN)


def test_a_printed_table_refuses_what_it_cannot_show():
    status, _, errors = fitd("fit", "-", "--csv=-", '--options={"predict":{"x":[1]}}', given=CLEAN)
    assert (status, "give --csv a file" in errors) == (1, True)


@pytest.mark.parametrize("flag", ["--intervals=profile", "--standard-errors=hc3", "--shared=x"])
def test_advice_names_the_flag_to_leave_out(flag):
    status, _, errors = fitd("fit", "-", "--loss=l1", flag, given=CLEAN)
    assert (status, flag.partition("=")[0] in errors) == (1, True)


def test_the_limits_on_size_do_not_bind():
    limits = {"FITD_MAX_BODY_BYTES": "10", "FITD_MAX_VALUES": "3", "FITD_MAX_CELLS": "3"}
    assert fitd("fit", "-", given=CLEAN, **limits)[0] == 0


def test_the_documented_commands_run(tmp_path):
    manual = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"^(?:\$ )?fitd (fit examples/.*)", manual, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        status, output, errors = fitd(
            *shlex.split(command.replace("--plot ", f"--plot {tmp_path}/"))
        )
        assert status == 0, errors
        assert "Warning" not in output
    assert (tmp_path / "cooling.png").read_bytes().startswith(b"\x89PNG")


def test_long_work_shows_progress_and_stops_at_ctrl_c():
    method = {"type": "gradient_descent", "learning_rate": 1e-12, "batch_size": 1, "tolerance": 0}
    options = json.dumps({"method": method | {"max_iterations": 100_000_000}})
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "fit", "examples/calibration.csv", "--options", options],
        stderr=terminal,
        env=ENVIRONMENT,
        cwd=ROOT,
    ) as process:
        os.close(terminal)
        shown = b""
        while b"Fitting 11 rows" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    assert b"Traceback" not in os.read(screen, 10_000)
    os.close(screen)


def test_derived_quantities_and_open_ends_are_shown():
    given = "t,v\n0,9.6\n1,7.9\n2,4.1\n3,4.4\n4,2.2\n6,1.9\n"
    flags = ["--formula=a*exp(-k*t)+c", "--derived", "half life = log(2)/k"]
    assert re.search(
        r"\nhalf life +1.88\d+ +0.92\d+ +0.55\d+ +open", fitd("fit", "-", *flags, given=given)[1]
    )
    assert "half life_low" in fitd("fit", "-", *flags, "--csv=-", given=given)[1]
    assert "NAME=FORMULA" in fitd("fit", "-", "--derived=k", given=given)[2]


def test_a_readings_open_end_differs_from_no_interval():
    table = "x,y\n1,5\n2,20\n4,45\n8,65\n16,90\n32,100\n"
    model = ["--formula", "100/(1+(k/x)^h)"]
    _, printed, _ = fitd("fit", "-", *model, "--readings", 99, 100, given=table)
    assert re.search(r"\n99 +[\d.]+ +[\d.]+ +open +above\n100 +- +- +- +unreachable", printed)


def test_negative_numbers_are_values_however_they_are_written():
    flags = ["--range", "-inf", "1e3", "--readings", "-1e-3", "-2.", "--missing-values", "-9.9E37"]
    content = "x,y\n0,0\n1,1\n2,-9.9E37\n3,3\n2000,7\n"
    status, output, errors = fitd("fit", "-", *flags, "--missing=drop", "--json", given=content)
    assert status == 0, errors
    assert json.loads(output)["predictions"]["x"] == [pytest.approx([-1e-3]), pytest.approx([-2])]


def test_a_folder_is_drawn_and_gives_the_fits_that_it_gives_streamed(tmp_path):
    for site, slope in (("north", 2), ("south", 5)):
        (folder := tmp_path / "data" / f"site={site}").mkdir(parents=True)
        columns = {"tags": [[1]] * len(X), "t": X, "v": [slope * y for y in Y]}
        pq.write_table(pa.table(columns), folder / "part.parquet", row_group_size=4)
    command = ["fit", tmp_path / "data", "--group-by=site", "--json"]
    status, output, errors = fitd(*command, "--plot", tmp_path / "fits.svg")
    assert status == 0, errors
    assert json.loads(output) == json.loads(fitd(*command)[1])
    assert "2 data sets" in (tmp_path / "fits.svg").read_text()


def test_the_help_lists_every_loss_that_a_request_takes():
    names = {name for own in get_args(get_args(Loss)[0]) for name in _types_of(own)}
    listed = re.search(r"\n +--loss NAME +(.*?)--method", fitd("fit", "-h")[1], re.DOTALL)[1]
    assert set(re.findall(r"\w+", listed)) == names | {"default"}


def _types_of(model):
    return get_args(model.model_fields["type"].annotation)


def loaded_by(code):
    code += "; import sys; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT, text=True).split()


def test_a_file_is_read_without_the_solvers_and_fitted_without_what_only_options_need():
    readers = "import fitd.cli.fit, fitd.sources.whole, fitd.tables.workbooks"
    assert not {"numba", "scipy", "pydantic"} & {*loaded_by(readers)}
    assert not {"pydantic", "matplotlib", "pyarrow.compute"} & {*loaded_by("import fitd.cli.jobs")}


def test_a_run_with_no_options_has_the_defaults_of_a_request():
    assert TableOptions().to_spec() == FitSpec()
