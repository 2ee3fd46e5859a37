import os
import socket
import threading

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from fitd.http.app import create_app
from fitd.settings import Settings
from tests.support.browser import CHROMIUM, chromium, settle


@pytest.fixture(scope="package")
def site():
    """The URL of an application that mounts fitd at /lab/fitd, and at /locked with a key."""
    apps = {"/lab/fitd": {}, "/locked": {"api_key": "open-sesame"}}
    mounts = [Mount(at, create_app(Settings(access_log=False, **own))) for at, own in apps.items()]
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=mounts), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="package")
def context():
    if not CHROMIUM and not os.getenv("CI"):
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(context, site):
    """The page on its example. Script errors, policy breaches and foreign requests fail a test."""
    faults = []
    with context.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: site in sent.url or faults.append(sent.url))
        page.goto(f"{site}/lab/fitd/")
        settle(page)
        yield page
        assert "The page failed" not in page.inner_text("body")
    assert not faults
