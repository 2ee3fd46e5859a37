"""The page, driven in Chromium against a real server."""

import csv
import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, chromium, settle
from tests.support.sample_files import ROWS, workbook
from tests.support.serving import serving

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.getenv("CI"), reason="needs Chromium")

# y = 1 + 2t exactly, and y = t² roughly.
LINE = "Time\tLevel\n0\t1\n1\t3\n2\t5\n3\t7\n4\t9\n"
SQUARES = "t,y\n" + "".join(f"{t},{t * t + (-1) ** t / 4}\n" for t in range(12))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """The page on its example. Script errors, policy breaches and foreign requests fail a test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        page.goto(server)
        settle(page)
        yield page
    assert not faults


def change(page, **fields):
    for name, value in fields.items():
        field = page.locator(f"#{name}")
        is_select = field.evaluate("field => field.tagName") == "SELECT"
        (field.select_option if is_select else field.fill)(value)
    settle(page)


def parameters(page):
    rows = [
        row.locator("td").all_inner_texts() for row in page.locator("#parameters tbody tr").all()
    ]
    return {name: float(value) for name, value, *_ in rows}


def download(page, name):
    with page.expect_download() as started:
        page.locator(f"button[value='{name}']").click()
    return started.value.path().read_bytes()


def table(content):
    return list(csv.reader(content.decode("utf-8-sig").splitlines()))


def run_snippets(page, **options):
    """The replies that the curl command and the Python script print."""
    scripts = {"curl": ["sh"], "python": [sys.executable, "-"]}
    return [
        json.loads(
            subprocess.check_output(command, input=page.input_value(f"#{name}").encode(), **options)
        )
        for name, command in scripts.items()
    ]


def test_opens_on_a_fitted_and_plotted_example(page):
    assert list(parameters(page)) == ["bottom", "top", "ec50", "hill"]
    expect(page.locator("#plot")).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator(".error, .warning")).to_have_count(0)
    assert download(page, "plot.png").startswith(b"\x89PNG")


def test_pasted_cells_replace_the_example(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", LINE)
    page.click("#cells")
    page.keyboard.press("ControlOrMeta+V")
    settle(page)
    assert parameters(page) == pytest.approx({"intercept": 1, "Time": 2})
    change(page, y="Time")
    assert parameters(page) == pytest.approx({"intercept": -0.5, "Level": 0.5})


def test_a_file_can_be_chosen_or_dropped(page):
    content = "Day;Mass\n2026-01-01;1,5\n2026-01-02;2,5\n2026-01-03;3,5\n".encode("utf-16")
    page.set_input_files("#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": content})
    settle(page)
    assert parameters(page)["Day"] == pytest.approx(1 / 86400, rel=1e-5)
    assert table(download(page, "fitted.csv"))[1][0].startswith("2026-01-01")

    files = page.evaluate_handle(
        """text => {
            const files = new DataTransfer();
            files.items.add(new File([text], "b.tsv"));
            return files;
        }""",
        LINE,
    )
    page.dispatch_event("body", "drop", {"dataTransfer": files})
    settle(page)
    assert parameters(page)["Time"] == pytest.approx(2)


def test_results_follow_the_model_degree_and_penalty(page):
    change(page, cells=SQUARES)
    picture = page.get_attribute("#plot", "src")
    change(page, model="polynomial")
    assert page.input_value("#degree") == "2"
    assert page.get_attribute("#plot", "src") != picture

    page.locator("#degree-slider").press("ArrowRight")
    settle(page)
    assert list(parameters(page)) == ["intercept", "t", "t^2", "t^3"]
    change(page, degree="2", penalty="ridge")
    fitted = [float(row[2]) for row in table(download(page, "fitted.csv"))[1:]]
    assert fitted[0] == pytest.approx(parameters(page)["intercept"], rel=1e-5)
    change(page, **{"lambda": "1e9"})
    assert abs(parameters(page)["t^2"]) < 1e-3
    change(page, penalty="", loss="linf", model="formula", formula="k*t^2")
    assert parameters(page) == pytest.approx({"k": 1}, abs=0.01)


def test_more_options_and_a_sheet(page, tmp_path):
    change(page, options='{"confidence": 0.99, "parameters": {"bottom": {"fixed": 0}}}')
    assert parameters(page)["bottom"] == 0
    expect(page.locator("#parameters")).to_contain_text("99% interval")
    for text, cause in (("{", "JSON"), ('{"loss": "l1"}', "control"), ('{"level": 1}', "level")):
        change(page, options=text)
        expect(page.locator("#options-notes .error")).to_contain_text(cause)
    page.fill("#options", "")
    (tmp_path / "a.xlsx").write_bytes(workbook(ROWS, [("u", "v"), (1, 2), (2, 4), (3, 6)]))
    page.set_input_files("#file", tmp_path / "a.xlsx")
    change(page, sheet="2")
    expect(page.locator("#data-notes .error")).to_contain_text('"Sheet 1", "Sheet 2"')
    change(page, sheet="Sheet 2")
    assert parameters(page)["u"] == pytest.approx(2)


def test_compare_ranks_models_and_one_can_be_taken_up(page):
    change(page, model="compare")
    assert page.locator("#ranking tbody tr").count() > 5
    page.get_by_role("button", name="polynomial, degree 2").press("Enter")
    settle(page)
    assert len(parameters(page)) == 3
    expect(page.locator("#comparison")).to_be_hidden()


def test_an_iterative_method_shows_its_convergence(page):
    change(page, cells=SQUARES)
    expect(page.locator("#convergence")).to_be_hidden()
    change(page, method="gradient_descent", rate="0.001", iterations="20")
    expect(page.locator("#convergence")).to_contain_text("20 iterations")
    assert len(page.get_attribute("#history", "points").split()) >= 20
    expect(page.locator("#method-notes .warning")).to_be_visible()


def test_errors_appear_beside_their_cause_and_go_with_it(page):
    change(page, cells=LINE)
    change(page, model="formula", formula="a*wobble(Time)")
    expect(page.locator("#model-notes .error")).to_contain_text("wobble")
    expect(page.locator("#figure")).to_have_attribute("inert", "")
    change(page, model="linear", method="gradient_descent", rate="10")
    expect(page.locator("#method-notes .error")).to_be_visible()
    change(page, method="auto", cells=LINE + "5\toops\n")
    expect(page.locator("#data-notes .error")).to_contain_text("oops")
    change(page, cells=LINE + "5\t\n")
    expect(page.locator("#columns-notes .error")).to_contain_text("Skip rows")
    page.check("#drop")
    settle(page)
    expect(page.locator(".error")).to_have_count(0)
    expect(page.locator("#columns-notes .warning")).to_be_visible()


def test_a_late_reply_does_not_overwrite_a_newer_one(page):
    change(page, cells=SQUARES)
    # The first fit's reply arrives after the second's, as if it were too late to cancel it.
    page.evaluate("""() => {
        const fetchNow = window.fetch;
        window.fetch = async (path, options) => {
            window.fetch = fetchNow;
            const response = await fetchNow(path, { ...options, signal: null });
            await new Promise((resolve) => (window.release = resolve));
            return response;
        };
    }""")
    page.select_option("#model", "power")
    page.wait_for_function("() => Boolean(window.release)")
    change(page, model="polynomial")
    page.evaluate("() => window.release()")
    page.wait_for_timeout(300)
    assert list(parameters(page)) == ["intercept", "t", "t^2"]


def test_names_stay_text_in_the_page_the_tables_and_the_snippets(page, tmp_path):
    names = ["<script>", "$x$", "=1+1", 'it\'s "$(touch made)" \\ 温度', "<img src=x>"]
    rows = [[i, i * i, i**3 % 7, i % 3, i * 2.5 + i % 2] for i in range(9)]
    with (tmp_path / "names.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([names, *rows])
    page.set_input_files("#file", tmp_path / "names.csv")
    settle(page)

    assert page.locator("#x label").all_inner_texts() == names
    assert list(parameters(page)) == ["intercept", *names[:-1]]
    expect(page.locator("main script, main img:not(#plot)")).to_have_count(0)
    assert [row[0] for row in table(download(page, "parameters.csv"))[2:5]] == [
        "<script>",
        "$x$",
        "'=1+1",
    ]
    assert table(download(page, "fitted.csv"))[0][:5] == [*names[:2], "'=1+1", *names[3:]]

    shown = json.loads(download(page, "reply.json"))
    for reply in run_snippets(page, cwd=tmp_path):
        assert reply["parameters"] == shown["parameters"]
    assert not (tmp_path / "made").exists()


def test_snippets_of_long_data_read_the_downloaded_request(page, tmp_path):
    content = "x,y\n" + "".join(f"{i},{3 * i + 1}\n" for i in range(20_000))
    (tmp_path / "long.csv").write_text(content)
    page.set_input_files("#file", tmp_path / "long.csv")
    settle(page)
    (tmp_path / "request.json").write_bytes(download(page, "request.json"))
    for reply in run_snippets(page, cwd=tmp_path):
        assert reply["coefficients"] == pytest.approx([1, 3])


def test_fits_a_phone_and_is_reached_by_keyboard(page):
    page.set_viewport_size({"width": 360, "height": 700})
    change(page, model="polynomial", penalty="elastic_net")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    page.focus("#cells")
    reached = set()
    for _ in range(30):
        page.keyboard.press("Tab")
        reached.add(
            page.evaluate("() => document.activeElement.id || document.activeElement.value")
        )
    assert {"file", "y", "model", "degree", "loss", "lambda", "method", "fitted.csv"} <= reached


def test_asks_for_the_key_and_keeps_it_out_of_the_snippets(page):
    with serving({"FITD_API_KEY": "open-sesame"}) as url:
        page.goto(url)
        settle(page)
        for key, errors in (("wrong", 1), ("open-sesame", 0)):
            page.fill("#key", key)
            page.press("#key", "Enter")
            settle(page)
            expect(page.locator("#key-notes .error")).to_have_count(errors)
        assert "ec50" in parameters(page)
        assert "sesame" not in page.input_value("#curl") + page.input_value("#python")
        for reply in run_snippets(page, env={**os.environ, "FITD_API_KEY": "open-sesame"}):
            assert "ec50" in reply["parameters"]
