"""Getting data in: cells, files, sheets, columns, and keeping them."""

import pytest
from playwright.sync_api import expect

from tests.page.samples import LINE
from tests.support.browser import (
    change,
    choose_file,
    control,
    downloaded_rows,
    paste,
    press,
    roles,
    set_roles,
    settle,
    shown_table,
    values,
)
from tests.support.sample_files import ROWS, upload, workbook


def test_opens_calmly_on_an_example_that_a_paste_or_a_drop_replaces(page):
    assert list(values(page)) == ["bottom", "top", "ec50", "hill"]
    expect(page.locator("#plot")).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator(".error, .warning, details[open]")).to_have_count(0)

    page.evaluate("text => navigator.clipboard.writeText(text)", LINE)
    page.click("#cells")
    page.keyboard.press("ControlOrMeta+V")
    settle(page)
    assert values(page) == pytest.approx({"intercept": 1, "Time": 2})

    files = page.evaluate_handle(r"""() => {
        const files = new DataTransfer();
        files.items.add(new File(["u,v\n0,0\n1,3\n2,6\n"], "b.csv"));
        return files;
    }""")
    page.dispatch_event("body", "drop", {"dataTransfer": files})
    expect(page.locator("#file-name")).to_have_text("b.csv")
    settle(page)
    assert values(page)["u"] == pytest.approx(3)
    press(page, "Paste cells instead")
    expect(page.locator("#cells")).to_be_focused()


def test_the_second_of_two_like_headings_is_fitted_and_never_weighted_by_itself(page):
    rows = (f"{d},{2 * d},1,{5 * d},{1 + d * d}\n" for d in range(6))
    paste(page, "Dose,Mean,SD,Mean,SD\n" + "".join(rows))
    set_roles(page, {1: "x", 4: "y", 5: "sigma"})
    assert list(values(page).values()) == pytest.approx([0, 5], abs=1e-9)
    expect(page.locator("#statistics")).to_contain_text("χ²")

    set_roles(page, {5: "y", 4: ""})
    assert roles(page) == ["x", "", "", "", "y"]
    assert values(page)["Dose"] == pytest.approx(5)
    expect(page.locator("#statistics")).not_to_contain_text("χ²")


def test_an_empty_cell_is_named_as_the_api_names_it(page, client):
    content = "Run 4\n\nt,Signal\ns,mV\n0,1\n1,3\n2,\n3,7\n4,9\n"
    choose_file(page, "run.csv", content.encode())
    place = 'Row 7, column "Signal" is missing.'
    assert upload(client, content).json()["detail"].startswith(place)
    expect(page.locator("#failure")).to_contain_text(place)
    expect(page.locator("#failure")).not_to_contain_text('"drop"')

    press(page, "Apply")
    expect(control(page, "missing")).to_be_checked()
    assert values(page) == pytest.approx({"intercept": 1, "t": 2})
    assert shown_table(page, "preview")["7"] == {"t": "2", "Signal": ""}
    assert control(page, "header_row").get_attribute("placeholder") == "3"


def test_how_a_file_is_written_can_be_said(page):
    rows = "".join(f"0{day}/02/2024\t{cell}\n" for day, cell in enumerate(("1,250", "ND"), 1))
    content = f"a\tb\n日期\t温度\n{rows}03/02/2024\t3,250\n04/02/2024\t4,250\n05/02/2024\t99\n"
    choose_file(page, "a.txt", content.encode("gbk"))
    rows = {"header_row": "2", "first_row": "3", "last_row": "6"}
    change(page, {**rows, "encoding": "gbk", "decimal": ",", "date_order": "dmy"})
    expect(page.locator("#failure")).to_contain_text('"ND"')
    page.locator("#failure").get_by_role("button", name="Missing values").click()
    expect(control(page, "missing_values")).to_be_focused()
    change(page, {"missing_values": "ND; -9999", "missing": True})
    assert values(page)["日期"] == pytest.approx(1 / 86400, rel=1e-5)
    assert downloaded_rows(page, "fitted.csv")[0]["日期"] == "2024-02-01"


def test_a_workbook_and_its_choices_are_kept(page):
    book = workbook(ROWS, [("u", "v", "w"), (1, 2, 9), (2, 4, 1), (3, 6, 4)], [])

    def assert_kept():
        settle(page)
        assert (page.input_value("#sheets"), roles(page)) == ("Sheet 2", ["x", "y", ""])
        assert values(page) == pytest.approx({"u": 2})

    choose_file(page, "a.xlsx", book)
    change(page, {"sheet": "Sheet 3"})
    expect(page.locator("#failure .error")).to_be_visible()
    change(page, {"sheet": "Sheet 2", "model.intercept": False})
    set_roles(page, {2: "y", 3: ""})
    assert_kept()
    choose_file(page, "a.xlsx", book)
    assert_kept()
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files([])
    assert_kept()
    page.reload()
    assert_kept()
    page.get_by_role("link", name="API").click()
    page.wait_for_url("**/lab/fitd/docs")
    page.go_back()
    assert_kept()


def test_choices_outlast_an_edited_heading_and_their_loss_is_told(page):
    paste(page, LINE)
    set_roles(page, {1: "y", 2: "x"})
    paste(page, LINE.replace("Level", "Height"))
    page.reload()
    settle(page)
    assert values(page) == pytest.approx({"intercept": -0.5, "Height": 0.5})
    paste(page, "a,b\n1,2\n2,3\n3,5\n")
    expect(page.locator("#data-notice")).to_contain_text("chosen afresh")


def test_a_file_too_large_to_keep_is_asked_for_again(page):
    content = ("#" + "." * 100 + "\n").encode() * 40_000 + LINE.encode()
    choose_file(page, "large.tsv", content)
    set_roles(page, {1: "y", 2: "x"})
    page.reload()
    settle(page)
    expect(page.locator("#failure")).to_contain_text("could not keep large.tsv")
    choose_file(page, "large.tsv", content)
    assert values(page)["Level"] == pytest.approx(0.5)
