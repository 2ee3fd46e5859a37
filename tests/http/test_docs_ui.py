"""/docs in a browser: what it offers can be run as it stands, behind a proxy's prefix too."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, chromium

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="It needs Chromium.")
TABLE = {"name": "line.csv", "mimeType": "text/csv", "buffer": b"x,y\n1,3\n2,5\n3,7.5\n"}


def test_execute_works_as_offered_behind_a_prefix(server):
    def strip_prefix(route):
        """As a proxy does that tells the service nothing of it."""
        inner = route.request.url.replace("/tools/fitd/", "/")
        if inner == route.request.url:
            return route.fulfill(status=404)
        route.continue_(url=inner)

    with chromium() as browser:
        page = browser.new_page()
        page.route("**/*", strip_prefix)
        page.goto(f"{server}/tools/fitd/docs")
        for name in ("fit", "fit_file", "read_table"):
            operation = page.locator(f"#operations-default-{name}")
            operation.locator(".opblock-summary-control").click()
            if name != "fit":
                operation.locator("input[type=file]").set_input_files(TABLE)
            operation.get_by_role("button", name="Execute").click()
            outcome = operation.locator(".live-responses-table tbody tr")
            expect(outcome).to_be_visible()
            assert outcome.inner_text().startswith("200"), outcome.inner_text()
