"""Chromium on the page, for the tests and for the README's picture."""

import contextlib
import csv
import io
import shutil

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PHONE = {"width": 375, "height": 667}
expect.set_options(timeout=15_000)


@contextlib.contextmanager
def chromium():
    if not CHROMIUM:
        raise RuntimeError("Chromium is not on PATH. Install it, as with `apt install chromium`.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


def settle(page):
    """Wait until the page shows the outcome of the last change."""
    page.wait_for_function("() => document.getElementById('output').ariaBusy === 'false'")


def control(page, name):
    """The control that sets this field, once the section that it stands in is open."""
    found = page.locator(f"[name='{name}']:not([hidden] *)")
    return unfolded(found)


def unfolded(locator):
    locator.evaluate("part => part.closest('details')?.setAttribute('open', '')")
    return locator


def change(page, fields, wait=True):
    """Set controls by their names: to a text, an option's value or a tick."""
    for name, value in fields.items():
        found = control(page, name)
        if isinstance(value, bool):
            found.set_checked(value)
        elif found.evaluate("control => control.tagName") == "SELECT":
            found.select_option(value)
        else:
            found.fill(value)
    if wait:
        settle(page)


def press(page, name):
    unfolded(page.get_by_role("button", name=name, include_hidden=True)).click()
    settle(page)


def paste(page, cells, fields=None):
    page.fill("#cells", cells)
    settle(page)
    change(page, fields or {})


def choose_file(page, name, content):
    """The page copies the bytes before it starts work, so it is not busy at once."""
    page.evaluate("() => { document.getElementById('output').ariaBusy = 'true' }")
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})
    settle(page)


def set_roles(page, roles):
    """By the columns' numbers."""
    for number, role in roles.items():
        page.select_option(f"#column-{number}", role)
    settle(page)


def roles(page):
    return page.eval_on_selector_all("#roles select", "all => all.map(own => own.value)")


def shown_table(page, table):
    """By the text of a row's first cell, its other cells by heading. Intervals below are cut."""
    return dict(
        page.eval_on_selector_all(
            f"#{table} tbody tr",
            """rows => rows.map(({cells: [name, ...cells]}) => [
                name.textContent,
                Object.fromEntries(
                    cells.map(cell => [cell.dataset.heading, cell.firstChild?.textContent ?? ""])
                ),
            ])""",
        )
    )


def values(page, table="parameters", column="Value"):
    return {name: float(row[column]) for name, row in shown_table(page, table).items()}


def download(page, name):
    with page.expect_download() as started:
        page.locator(f"button[value='{name}']").click()
    return started.value.path().read_bytes()


def downloaded_rows(page, name, delimiter=","):
    text = download(page, name).decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter))
