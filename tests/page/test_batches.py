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
from tests.support.sample_files import upload, workbook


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


def test_a_workbook_gives_shared_parameters_and_potency_ratios(page):
    potencies = {"Reference std": 10, "Lot `7` [µ]": 25}
    doses = (0.3, 1, 3, 10, 30, 100, 300, 1000)
    rows = [
        (name, dose, *(5 + 90 / (1 + ec50 / dose) + miss for miss in (-1, 1)))
        for name, ec50 in potencies.items()
        for dose in doses
    ]
    choose_file(page, "a.xlsx", workbook([("Compound", "Dose", "Rep 1", "Rep 2"), *rows]))
    press(page, "Take all")
    change(page, {"stack": True, "model.type": "four_pl"})
    page.get_by_label("Share top").check()
    press(page, "Get ratios")
    assert values(page, "results", "ec50") == pytest.approx(potencies)
    ratio = "ec50: Lot `7` [µ] / Reference std"
    assert values(page, "derived") == pytest.approx({ratio: 2.5})
    assert shown_table(page, "parameters")["top"]["Shared by all"] == "p = 1"
    assert float(downloaded_rows(page, "results.csv")[-1][ratio]) == pytest.approx(2.5)

    page.select_option("#member", "1")
    settle(page)
    expect(page.locator("#plot-failure")).to_be_empty()
    press(page, "Remove the ratios")
    assert not shown_table(page, "derived")
    page.get_by_label("Fit all together").uncheck()
    settle(page)
    expect(page.get_by_label("Share top")).not_to_be_checked()
    assert values(page)["ec50"] == pytest.approx(25)


def test_a_plate_is_drawn_as_one_and_leads_to_its_doubtful_well(page):
    rows = [[t, *(well * t + (t * 7 % 5) * (well > 0) for well in range(30))] for t in range(9)]
    header = ["t", *(f"W{well}" for well in range(30))]
    paste(page, "\n".join(",".join(map(str, row)) for row in [header, *rows]))
    press(page, "Take all")
    assert len(shown_table(page, "results")) == 30
    expect(page.locator(".plate")).to_be_visible()
    page.locator("#warnings").get_by_role("button", name="W0").click()
    expect(page.locator("#warnings")).to_contain_text("Every y is the same")
    expect(page.locator(".plate")).to_have_count(0)
