"""Who may call the service: the key, and the checks of Origin and Host."""

import pytest

from tests.support.serving import in_process

LINE = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 7, 8, 11]}


def test_the_key_guards_all_of_v1_and_nothing_else():
    with in_process(api_key="sesame") as client:
        paths = client.get("/openapi.json").json()["paths"]
        for path, item in paths.items():
            for method in item:
                for wrong in [{}, {"authorization": "Bearer sesam"}, {"authorization": "sesame"}]:
                    status = client.request(method, path, headers=wrong).status_code
                    assert status == (401 if path.startswith("/v1") else 200)
        right = {"authorization": "Bearer sesame"}
        assert client.post("/v1/fit", json=LINE, headers=right).status_code == 200


def test_cors_headers_are_sent_only_to_the_origins_named(client):
    ours, theirs = {"origin": "https://ours.test"}, {"origin": "https://theirs.test"}
    header = "access-control-allow-origin"
    assert header not in client.post("/v1/fit", json=LINE, headers=ours).headers
    with in_process(cors_origins="https://ours.test, https://other.test", api_key="k") as client:
        asking = {**ours, "access-control-request-method": "POST"}
        assert client.options("/v1/fit", headers=asking).headers[header] == ours["origin"]
        assert client.post("/v1/fit", json=LINE, headers=ours).headers[header] == ours["origin"]
        assert header not in client.post("/v1/fit", json=LINE, headers=theirs).headers


def test_a_wrong_key_is_told_from_a_missing_one_and_counted_under_its_endpoint():
    with in_process(api_key="sesame") as client:
        missing = client.post("/v1/fit", json=LINE)
        wrong = client.post("/v1/fit", json=LINE, headers={"authorization": "Bearer barley"})
        counted = 'fitd_requests_total{endpoint="/v1/fit",status="401"} 2.0'
        assert counted in client.get("/metrics").text
    assert "needs its key" in missing.json()["detail"]
    assert "key is wrong" in wrong.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "allowed", "status"),
    [
        ({"origin": "https://theirs.test"}, "", 403),
        ({"origin": "null"}, "", 403),
        ({"origin": "http://fitd.test:81"}, "", 403),
        ({"origin": "https://fitd.test", "sec-fetch-site": "cross-site"}, "", 403),
        ({"origin": "https://theirs.test"}, "https://ours.test", 403),
        ({"origin": "http://fitd.test"}, "", 200),
        ({"origin": "https://proxy.test", "sec-fetch-site": "same-origin"}, "", 200),
        (
            {"origin": "https://ours.test", "sec-fetch-site": "cross-site"},
            "https://Ours.test/",
            200,
        ),
        ({"origin": "https://theirs.test"}, "*", 200),
    ],
)
def test_a_page_of_another_origin_starts_no_work(headers, allowed, status):
    with in_process(cors_origins=allowed) as client:
        response = client.post(
            "/v1/fit", json=LINE, headers={"content-type": "text/plain", **headers}
        )
    assert response.status_code == status
    assert status == 200 or "FITD_CORS_ORIGINS" in response.json()["detail"]


@pytest.mark.parametrize(
    ("address", "host", "allowed", "status"),
    [
        ("127.0.0.1", "theirs.test:8000", "", 403),
        ("[::1]", "theirs.test", "", 403),
        ("127.0.0.1", "localhost.theirs.test", "", 403),
        ("127.0.0.1", "127.0.0.1.theirs.test", "proxy.test", 403),
        ("192.0.2.1", "theirs.test", "localhost", 403),
        ("127.0.0.1", "LOCALHOST:8000", "", 200),
        ("127.0.0.1", "[::1]:8000", "", 200),
        ("127.0.0.1", "proxy.test:8443", "other.test, Proxy.test", 200),
        ("127.0.0.1", "any.test", "*", 200),
        ("192.0.2.1", "any.test", "", 200),
        ("192.0.2.1", "192.0.2.1:8000", "proxy.test", 200),
    ],
)
def test_a_foreign_host_is_refused_on_loopback(address, host, allowed, status):
    # In process, the URL only tells the application which address it was reached on.
    with in_process(allowed_hosts=allowed) as client:
        response = client.post(f"http://{address}/v1/fit", json=LINE, headers={"host": host})
    assert response.status_code == status
    assert status == 200 or "FITD_ALLOWED_HOSTS" in response.json()["detail"]
