"""Sources on a real Dask cluster. The last tests take it apart, so the order matters."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from fitd.sources import cluster as cluster_module
from fitd.sources import groups
from tests.support.cluster import dask_cluster
from tests.support.serving import ENDLESS, SOURCE, free_port, in_process, serving
from tests.support.sources import (
    FITS,
    answer,
    assert_agree,
    from_source,
    nist,
    posted,
    readings,
    write,
)

DATA = readings()
_ENDLESS = {key: ENDLESS[key] for key in ("model", "parameters", "method")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write(root / "readings", DATA | {"site": np.arange(len(DATA["t"])) % 7}, [1500, 4000])
    write(root / "endless", {"x": ENDLESS["x"], "y": ENDLESS["y"], "site": [1, 2] * 250}, [200])
    return root


@pytest.fixture(scope="module")
def cluster():
    with dask_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def remote(root, cluster):
    """A client of a real service that uses the cluster."""
    env = {"FITD_DATA_ROOT": root, "FITD_SCHEDULER": cluster.address}
    with serving(env) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield client


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def running(cluster):
    """How many tasks each worker is in the middle of, cancelled ones included, by process."""
    found = cluster.client.run(lambda dask_worker: (os.getpid(), len(dask_worker.active_threads)))
    return dict(found.values())


@pytest.mark.parametrize("name", FITS)
def test_a_cluster_fits_like_posted_data(client, remote, name):
    found = answer(from_source(remote, "readings", *FITS[name]))
    assert_agree(found, posted(client, DATA, *FITS[name]))


@pytest.mark.parametrize("name", ["filip", "longley"])
def test_ill_conditioned_data_keep_their_digits(client, remote, root, name):
    data, *fit = nist(name)
    write(root / name, data, [5, 11])
    assert_agree(answer(from_source(remote, name, *fit)), posted(client, data, *fit))


def test_groups_and_refusals_are_as_without_a_cluster(remote, root):
    with in_process(data_root=root) as local:
        for columns, status in (({"x": "t", "group_by": "site"}, 200), ({"x": "gappy"}, 422)):
            request = "readings", columns | {"y": "decay"}, {"model": "exponential"}
            found = from_source(remote, *request)
            assert (found.status_code, found.json()) == (
                status,
                from_source(local, *request).json(),
            )


@pytest.mark.parametrize("held_cells", [4000, 2000], ids=["held", "streamed"])
def test_interleaved_groups_are_as_without_a_cluster(cluster, root, monkeypatch, held_cells):
    monkeypatch.setattr(groups, "HELD_CELLS", held_cells)
    monkeypatch.setattr(groups, "_MOST_READINGS", 1)
    request = "readings", {"x": "t", "y": "decay", "group_by": "site"}, {"loss": "huber"}
    with in_process(data_root=root) as local:
        expected = answer(from_source(local, *request))
    assert ["fit" in result for result in expected["results"]] == [True] * 7
    with in_process(data_root=root, scheduler=cluster.address) as client:
        assert answer(from_source(client, *request)) == expected
        # Only the sorting needs this folder, so this shows that the rows were sorted.
        monkeypatch.setattr(tempfile, "tempdir", str(root / "absent"))
        assert "TMPDIR" in from_source(client, *request).json()["detail"]


def test_ctrl_c_stops_tasks_that_have_begun(cluster, root):
    arguments = [root / "endless", "--group-by=site", "--options", json.dumps(_ENDLESS)]
    command = subprocess.Popen(
        [sys.executable, "-m", "fitd", "fit", *arguments],
        env=os.environ | {"PYTHONPATH": str(SOURCE), "FITD_SCHEDULER": cluster.address},
    )
    try:
        wait_for(lambda: all(all(running(cluster).values()) for _ in range(30)))
        command.send_signal(signal.SIGINT)
        assert command.wait(30) == 130
    finally:
        command.kill()
    wait_for(lambda: not any(running(cluster).values()))


def test_a_worker_that_is_killed_changes_nothing(cluster, remote, root):
    write(root / "long", readings(400_000), range(50_000, 400_000, 50_000))
    request = remote, "long", *FITS["plane-bisquare"]
    expected, victim = answer(from_source(*request)), cluster.workers[0]
    with ThreadPoolExecutor() as pool:
        fit = pool.submit(from_source, *request)
        wait_for(lambda: running(cluster)[victim.pid])
        # Frozen, it cannot finish what it is given, so it is sure to die with work to do.
        victim.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        assert not fit.done()
        victim.kill()
        assert answer(fit.result()) == expected


def test_a_cluster_that_cannot_work_is_named(cluster, root, monkeypatch):
    def detail(client):
        response = from_source(client, "readings", *FITS["line"])
        assert response.status_code == 503 and "retry-after" in response.headers
        return response.json()["detail"]

    def has_tasks():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    for worker in cluster.workers:
        worker.kill()
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 1)
    with in_process(data_root=root, scheduler=cluster.address) as client:
        with monkeypatch.context() as patch:
            patch.setattr(cluster_module, "_EMPTY_SECONDS", 0.2)
            assert "no workers" in detail(client)
        wait_for(lambda: not has_tasks())
        with ThreadPoolExecutor() as pool:
            lost = pool.submit(detail, client)
            wait_for(has_tasks)
            cluster.client.close()
            cluster.scheduler.kill()
            assert "was lost" in lost.result()
    with in_process(data_root=root, scheduler=f"tcp://127.0.0.1:{free_port()}") as client:
        assert "scheduler cannot be reached" in detail(client)
