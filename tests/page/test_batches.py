"""Groups and several y columns."""

import pytest
from playwright.sync_api import expect

from tests.page.samples import ASSAY
from tests.support.browser import (
    change,
    choose_file,
    downloaded_rows,
    paste,
    press,
    roles,
    settle,
    shown_table,
    values,
)
from tests.support.sample_files import upload


def test_an_assay_gives_each_compounds_ec50_and_its_fit_on_a_click(page, client):
    choose_file(page, "assay.csv", ASSAY.encode())
    change(page, {"model.type": "four_pl"})
    results = upload(client, ASSAY, options={"model": "four_pl"}, group_by="Compound").json()
    ec50 = {own["id"]: own["fit"]["parameters"]["ec50"]["value"] for own in results["results"]}
    assert values(page, "results", "ec50") == pytest.approx(ec50, rel=1e-4)
    assert {row["id"]: float(row["ec50"]) for row in downloaded_rows(page, "results.csv")} == ec50

    with page.expect_request("**/v1/plot/file?member=1*"):
        page.get_by_role("button", name="B", exact=True).click()
    settle(page)
    assert values(page)["ec50"] == pytest.approx(ec50["B"], rel=1e-5)
    change(page, {"model.type": "compare"})
    expect(page.locator("#parameters-title")).to_have_text("Parameters of B")
    change(page, {"model.type": "four_pl"}, wait=False)
    page.select_option("#member", "")
    settle(page)
    expect(page.locator("#parameters-title")).to_have_text("Parameters")


def test_several_y_are_a_batch_or_replicates(page):
    paste(page, "t,a,b,c\n" + "".join(f"{t},{t},{2 * t},{6 * t if t else ''}\n" for t in range(5)))
    press(page, "Take all the numbers after t as y")
    assert roles(page) == ["x", "y", "y", "y"]
    assert shown_table(page, "results")["c"]["Warnings"] == "no fit"
    expect(page.locator("#warnings")).to_contain_text('c: Row 2, column "c" is missing')
    press(page, "Apply")
    assert values(page, "results", "t") == pytest.approx({"a": 1, "b": 2, "c": 6})
    change(page, {"stack": True})
    assert values(page)["t"] == pytest.approx(3)
    expect(page.locator("#batch")).to_be_hidden()
