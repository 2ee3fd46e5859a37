"""Chromium on the page, for the tests and for the README's picture."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    if not CHROMIUM:
        raise RuntimeError("Chromium is not on PATH. Install it, as with `apt install chromium`.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


def settle(page):
    """Wait until the page shows the outcome of the last change."""
    expect(page.locator("#output")).to_have_attribute("aria-busy", "false")
