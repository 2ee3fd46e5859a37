import signal

import pytest

from tests.support.serving import in_process, serving


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_works():
    """A shell's background job ignores SIGINT, and so would each command that a test starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def client():
    """An `httpx.Client` on the application in this process."""
    with in_process() as client:
        yield client


@pytest.fixture(scope="session")
def server():
    """The base URL of a real `fitd serve`."""
    with serving() as url:
        yield url
