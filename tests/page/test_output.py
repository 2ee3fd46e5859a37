"""Downloads, code, the key, a phone and the keyboard."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.page.samples import LINE
from tests.support.browser import (
    PHONE,
    change,
    choose_file,
    download,
    downloaded_rows,
    paste,
    press,
    settle,
    values,
)


def run_snippets(page, **options):
    """The replies that the curl command and the Python script print."""
    scripts = {"curl": ["sh"], "python": [sys.executable, "-"]}
    return [
        json.loads(
            subprocess.check_output(command, input=page.input_value(f"#{name}").encode(), **options)
        )
        for name, command in scripts.items()
    ]


def test_downloads_hold_the_level_and_the_other_columns_and_may_fail_alone(page):
    paste(page, "Well,t,y\nA1,0,1\nA2,1,3.5\nA3,2,5\n", {"confidence": "90", "csv_decimal": ","})
    expect(page.locator("#parameters")).to_contain_text("90% interval")
    assert downloaded_rows(page, "results.csv", ";")[0]["confidence"] == "0,9"
    row = downloaded_rows(page, "fitted.csv", ";")[1]
    assert (row["Well"], row["y"], row["fitted"][:5]) == ("A2", "3,5", "3,166")
    plain = download(page, "plot.png")
    change(page, {"x_scale": "log", "y_scale": "log"})
    assert plain.startswith(b"\x89PNG")
    assert download(page, "plot.png") != plain

    page.route("**/v1/*/file*", lambda route: route.abort())
    page.click("button[value='plot.svg']")
    expect(page.locator("#download-failure")).to_contain_text("plot.svg was not saved")
    expect(page.locator("#status")).to_contain_text("Solved")
    expect(page.locator("#failure .error, [inert]")).to_have_count(0)

    change(page, {"confidence": "80"})
    page.unroute_all()
    press(page, "Try again")
    expect(page.locator("#parameters")).to_contain_text("80% interval")


def test_tables_have_decimal_commas_where_the_language_does(context, site):
    with context.browser.new_context(locale="de-DE") as german:
        page = german.new_page()
        page.goto(f"{site}/lab/fitd/")
        settle(page)
        assert downloaded_rows(page, "results.csv", ";")[0]["ec50"].startswith("0,585")


def test_names_stay_text_in_the_page_the_tables_and_the_snippets(page, tmp_path):
    names = ["<script>", "constructor", "=1+1", '@it\'s "$(touch made)" \\ 温度', "<img src=x>"]
    rows = [[i, i * i, i**3 % 7, i % 3, i * 2.5 + i % 2] for i in range(9)]
    text = io.StringIO()
    csv.writer(text).writerows([names, *rows])
    name = "it's $(touch made).csv"
    (tmp_path / name).write_text(text.getvalue(), encoding="utf-8")
    choose_file(page, name, text.getvalue().encode())

    assert page.locator("#roles span").all_inner_texts() == names
    assert list(values(page)) == ["intercept", *names[:-1]]
    expect(page.locator("main script, main img:not(#plot)")).to_have_count(0)
    assert list(downloaded_rows(page, "fitted.csv")[0])[:3] == [*names[:2], "'=1+1"]
    shown = json.loads(download(page, "reply.json"))
    for reply in run_snippets(page, cwd=tmp_path):
        assert reply["parameters"] == shown["parameters"]
    assert not (tmp_path / "made").exists()


def test_snippets_of_long_cells_read_their_download(page, tmp_path):
    paste(page, f"#{'.' * 20_000}\n{LINE}")
    with page.expect_download() as started:
        press(page, "Download the cells")
    press(page, "Copy curl")
    assert page.evaluate("() => navigator.clipboard.readText()") == page.input_value("#curl")
    started.value.save_as(tmp_path / "cells.txt")
    for reply in run_snippets(page, cwd=tmp_path):
        assert reply["coefficients"] == pytest.approx([1, 2])


def test_copied_python_prints_the_fit_that_is_shown(page):
    change(page, {"loss.type": "huber"})
    press(page, "Copy Python")
    script = page.evaluate("() => navigator.clipboard.readText()")
    printed = json.loads(subprocess.check_output([sys.executable, "-"], input=script.encode()))
    assert printed["parameters"] == json.loads(download(page, "reply.json"))["parameters"]


def test_asks_for_the_key_and_keeps_it_out_of_the_snippets_and_the_storage(page, site):
    page.goto(f"{site}/locked/")
    settle(page)
    for key, words in (("wrong", "not accepted"), ("open’", "curly quote"), ("open-sesame", "")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        settle(page)
        assert words in page.inner_text("#failure")
    assert "ec50" in values(page)
    stored = page.evaluate("() => JSON.stringify(sessionStorage)")
    assert "sesame" not in page.input_value("#curl") + page.input_value("#python") + stored
    for reply in run_snippets(page, env={**os.environ, "FITD_API_KEY": "open-sesame"}):
        assert "ec50" in reply["parameters"]


def test_a_phone_shows_a_slider_with_the_plot_and_a_comparisons_warnings(page):
    page.set_viewport_size(PHONE)
    change(page, {"model.type": "polynomial", "penalty.type": "ridge"})
    for label in ("Degree slider", "λ slider"):
        slider = page.get_by_label(label)
        slider.evaluate("slider => slider.scrollIntoView({block: 'end'})")
        expect(page.locator("#plot")).to_be_in_viewport(ratio=0.99)
        expect(slider).to_be_in_viewport(ratio=0.9)
        plot = page.locator("#plot").bounding_box()
        assert plot["y"] + plot["height"] <= slider.bounding_box()["y"]

    height = slider.bounding_box()["y"]
    change(page, {"penalty.lambda": "-1"})
    expect(page.locator("#failure .error")).to_be_in_viewport(ratio=0.99)
    assert slider.bounding_box()["y"] == pytest.approx(height, abs=20)

    change(page, {"model.type": "compare"})
    warning = page.locator("#ranking td.notes:not(:empty)").first
    warning.scroll_into_view_if_needed()
    expect(warning).to_be_in_viewport(ratio=0.99)
    overflows = "all => all.some(part => part.scrollWidth > part.clientWidth)"
    assert not page.eval_on_selector_all("html, #output .scroll", overflows)


def test_is_worked_by_keyboard(page):
    paste(page, LINE)
    page.locator("#skip").press("Enter")
    expect(page.locator("#status")).to_be_focused()
    page.focus("#cells")
    reached = set()
    for _ in range(70):
        page.keyboard.press("Tab")
        name = page.evaluate("""() => {
            const {name, id, value, localName, parentElement} = document.activeElement;
            const isClosed = localName === "summary" && !parentElement.open;
            return isClosed ? null : name || id || value || "";
        }""")
        if name is None:
            page.keyboard.press("Enter")
        reached.add(name)
    wanted = {"choose", "header_row", "column-2", "model.type", "weights", "penalty.type"}
    assert wanted | {"method.type", "show-rules", "predict.y", "fitted.csv"} <= reached
