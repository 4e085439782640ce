import gzip
import os
import re
import tracemalloc
from pathlib import Path

import httpx
import pytest

from eventlog.net import http
from eventlog.net.proxies import BadProxy, proxy_for
from tests.support.network import HOST, endless, forward_proxy, private_certificate, web_server

pytestmark = pytest.mark.anyio

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    http.tls_context.cache_clear()


def says(body=b"hello", headers=b""):
    return lambda: [b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n%s\r\n" % (len(body), headers), body]


async def get(url, **limits):
    async with http.client(**{"seconds": 60} | limits) as client:
        return (await client.get(url)).content


async def failure(url, **limits):
    with pytest.raises(httpx.HTTPError) as raised:
        await get(url, **limits)
    return http.describe(raised.value)


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "LocalHost.",
        "a.localhost",
        "127.0.0.1",
        "127.8.0.1",
        "127.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "0.0.0.0",
    ],
)
def test_loopback_has_no_proxy(host):
    assert proxy_for(f"http://{host}:8080/v1", {"http_proxy": PROXY, "ALL_PROXY": "nonsense://"}) is None


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("fd00::/8", "[fd12::1]", "[fe12::1]"),
        ("[fd00::]/8", "[fd12::1]", "a.test"),
        ("fd00::1", "[fd00:0::1]", "[fd00::2]"),
        ("[fd00::1]:8443", "[fd00::1]:8443", "[fd00::1]"),
        ("10.1.2.3/8", "10.9.9.9", "11.0.0.1"),
        ("10.0.0.1", "10.0.0.1:8443", "110.0.0.1"),
        ("b.test , A.test", "x.a.test.", "xa.test"),
        (".a.test", "x.a.test", "a.test.b.test"),
        ("*.a.test", "x.a.test", "xa.test"),
        ("a.test:443", "a.test", "a.test:8443"),
        ("https://a.test,http://b.test", "a.test", "b.test"),
        ("<local>;[ a:b:c /8 ,, . a.test", "a.test", "b.test"),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(no_proxy, direct, proxied):
    environ = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}
    assert [proxy_for(f"https://{host}/", environ) for host in (direct, proxied)] == [None, PROXY]


@pytest.mark.parametrize(
    ("url", "environ", "proxy"),
    [
        ("https://a.test", {"http_proxy": PROXY}, None),
        ("https://a.test", {"https_proxy": PROXY, "no_proxy": "*"}, None),
        ("https://a.test", {"https_proxy": "", "HTTPS_PROXY": PROXY}, None),
        ("wss://a.test", {"https_proxy": "proxy.test:3128", "all_proxy": "socks5://b.test"}, PROXY),
        ("http://a.test", {"all_proxy": "socks://me:p%40ss@[fd00::1]/"}, "socks5h://me:p%40ss@[fd00::1]:1080"),
    ],
)
def test_the_proxy_is_chosen_by_the_scheme(url, environ, proxy):
    assert proxy_for(url, environ) == proxy


@pytest.mark.parametrize(
    "value", ["socks4://me:hunter2@b.test", "http://me:hunter2@b.test:99999", "http://", "a b", "["]
)
def test_a_bad_proxy_is_named_by_its_variable_and_not_shown(value):
    with pytest.raises(BadProxy, match=r"^ALL_PROXY must be an http") as raised:
        proxy_for("https://a.test", {"ALL_PROXY": value})
    assert "hunter2" not in str(raised.value)


async def test_a_bad_proxy_fails_the_request_with_its_cause(monkeypatch):
    monkeypatch.setenv("all_proxy", "ftp://localhost")
    assert "all_proxy must be" in await failure(f"https://{HOST}")
    with web_server(says()) as port:
        monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{port}")
        assert "does not speak SOCKS5" in await failure(f"https://{HOST}")


@pytest.mark.parametrize("kind", ["http", "socks5"])
async def test_requests_go_through_the_proxy_except_to_loopback(tmp_path, monkeypatch, kind):
    tls, certificate = private_certificate(tmp_path)
    with forward_proxy() as (proxy, asked), web_server(says()) as plain, web_server(says(), tls) as secure:
        monkeypatch.setenv("all_proxy", f"{kind}://{proxy}")
        monkeypatch.setenv("no_proxy", "fd00::/8")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        for url in (f"http://{HOST}:{plain}", f"https://{HOST}:{secure}", f"http://127.0.0.1:{plain}"):
            assert await get(url) == b"hello"
    assert asked == [HOST, HOST]


async def test_a_certificate_that_nobody_vouches_for_is_refused_with_advice(tmp_path, monkeypatch):
    tls, certificate = private_certificate(tmp_path)
    with web_server(says(), tls) as port:
        assert "set SSL_CERT_FILE" in await failure(f"https://localhost:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert await get(f"https://localhost:{port}") == b"hello"
        assert "mismatch" in await failure(f"https://127.0.0.1:{port}")


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["head", "body"])
async def test_an_answer_sent_a_byte_at_a_time_ends_at_the_deadline(start):
    with web_server(lambda: endless(start)) as port:
        assert await failure(f"http://127.0.0.1:{port}", seconds=0.3) == "the request took more than 0.3 s"


@pytest.mark.parametrize("packed", [False, True])
async def test_an_answer_is_whole_up_to_the_limit_and_refused_past_it(packed):
    body = b"ab" * 2**19
    with web_server(says(gzip.compress(body), b"Content-Encoding: gzip\r\n") if packed else says(body)) as port:
        assert await get(f"http://127.0.0.1:{port}", max_bytes=len(body)) == body
        assert await failure(f"http://127.0.0.1:{port}", max_bytes=len(body) - 1) == "the answer is larger than 1 MB"


async def test_a_small_answer_is_not_inflated_past_the_limit():
    with web_server(says(gzip.compress(bytes(60 * 2**20)), b"Content-Encoding: gzip\r\n")) as port:
        tracemalloc.start()
        assert "larger than" in await failure(f"http://127.0.0.1:{port}", max_bytes=2**20)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20 * 2**20


def test_nothing_else_makes_an_http_client():
    root = Path(http.__file__).parents[2]
    files = [file for package in ("mandated", "sources", "executors") for file in (root / package).rglob("*.py")]
    making = re.compile(r"httpx\.((Async)?Client|get|post|request|stream)\(|urlopen\(")
    assert files
    assert [file for file in files if making.search(file.read_text())] == []
