import pytest

import fitd


@pytest.fixture(scope="session")
def remote(server):
    with fitd.Client(server, trust_env=False) as client:
        yield client


@pytest.fixture(params=["in process", "client"])
def way(request):
    """Either of the two things that have the calls."""
    return fitd if request.param == "in process" else request.getfixturevalue("remote")
