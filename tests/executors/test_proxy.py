"""An agent in the sandbox, and servers of the test's own on the host's loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import anyio
import pytest

from executors.destinations import HostPattern
from executors.proxy import is_public
from executors.usage import Meter
from tests.executors.rig import MODEL_KEY, Rig, installed, until

pytestmark = pytest.mark.anyio

# An empty list of exceptions sends loopback addresses to the proxy too.
CURL = "curl --silent --show-error --no-buffer"
PROXIED = f"{CURL} --noproxy ''"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(401 if b"fail" in body else 200)
        self.end_headers()
        if b"fail" in body:
            self.wfile.write(f"bad key: {self.headers['authorization']}".encode())
        elif b"stream" in body:
            self.wfile.write(b"first\n")
            self.server.go_on.wait(60)
            self.wfile.write(b'{"usage": {"prompt_tokens": 7, "completion_tokens": 3}}\n')
        else:
            self.wfile.write(b"served\n")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    installed("curl")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.go_on, server.address = [], threading.Event(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def with_model(folder, server, **table):
    model = {"base_url": f"http://{server.address}/api/v1/", "api_key_env": "AGENT_MODEL_KEY"}
    return Rig(folder, model=model, env={"URL": "{model_url}", "KEY": "{model_key}"}, **table)


async def test_a_server_that_is_not_listed_is_out_of_reach_and_the_refusal_is_logged(tmp_path, server, caplog):
    rig = with_model(tmp_path, server)
    url = f"http://{server.address}/"

    text = await rig.output(f"{CURL} {url}; {PROXIED} {url}; {PROXIED} --proxytunnel {url}; true")

    assert server.requests == []
    assert text.count(f"[mandated] proxy refused {server.address}, which is not in hosts") == 2
    assert caplog.messages == [f"T-1: proxy refused {server.address}, which is not in hosts under [executor]"]


@pytest.mark.parametrize("way", ["", "--proxytunnel"])
async def test_a_listed_server_is_reached_and_gets_no_key(tmp_path, server, way):
    rig = with_model(tmp_path / ("deep" * 40), server, private_hosts=[server.address])

    text = await rig.output(f"""
        head -c 3000000 /dev/zero > body
        {PROXIED} {way} -H 'Expect:' -H "Authorization: Bearer $KEY" --data-binary @body http://{server.address}/a?b
    """)

    ((path, headers, body),) = server.requests
    assert (text, path, headers["host"], len(body)) == ("served\n", "/a?b", server.address, 3_000_000)
    assert MODEL_KEY not in str(headers)


async def test_a_listed_name_with_a_private_address_is_refused(tmp_path, server):
    rig = Rig(tmp_path, hosts=[f"localhost:{server.server_port}"])

    text = await rig.output(f"{PROXIED} http://localhost:{server.server_port}/")

    assert server.requests == []
    assert "has a private address and is not in private_hosts" in text


async def test_an_open_network_reaches_the_hosts_loopback(tmp_path, server):
    assert await Rig(tmp_path, network="open").output(f"{CURL} http://{server.address}/") == "served\n"


@pytest.mark.parametrize("table", [{}, {"network": "open"}, {"sandbox": "none"}])
@pytest.mark.parametrize(("header", "prefix"), [("authorization", "Bearer "), ("x-api-key", "")])
async def test_the_model_gets_the_real_key_for_the_stand_in(tmp_path, server, table, header, prefix):
    rig = with_model(tmp_path, server, **table)

    text = await rig.output(f'{CURL} -H "{header}: {prefix}$KEY" -d question "$URL/chat/completions?beta=true"')

    ((path, headers, body),) = server.requests
    assert (text, path, body) == ("served\n", "/api/v1/chat/completions?beta=true", b"question")
    assert (headers[header], headers["host"]) == (prefix + MODEL_KEY, server.address)


async def test_the_key_opens_nothing_but_the_model(tmp_path, server):
    text = await with_model(tmp_path, server).output(f"""
        ask() {{ {CURL} --path-as-is -H "Authorization: Bearer $KEY" "$@"; }}
        ask -d x $URL/files
        ask -d x $URL/chat/completions/../../files
        ask $URL/chat/completions
        KEY=guessed ask -d x $URL/chat/completions
    """)

    assert server.requests == []
    assert text.count("mandated: refused") == 4


async def test_an_error_that_quotes_the_key_is_masked(tmp_path, server):
    rig = with_model(tmp_path, server)

    await rig.output(f'{CURL} -H "Authorization: Bearer $KEY" -d fail $URL/responses > answer')

    assert (rig.work / "answer").read_text() == "bad key: Bearer [secret]"


async def test_the_models_answer_streams_and_its_tokens_count_during_the_turn(tmp_path, server):
    rig = with_model(tmp_path, server)
    answer = rig.work / "answer"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rig.run, f'{CURL} -H "x-api-key: $KEY" -d stream $URL/messages > answer; sleep 600')
        await until(lambda: answer.exists() and answer.read_text() == "first\n")
        server.go_on.set()
        await until(lambda: rig.host.tokens)
        tasks.cancel_scope.cancel()

    assert rig.host.tokens == 10


async def test_an_answer_without_usage_counts_by_its_request_and_an_error_counts_as_nothing(tmp_path, server):
    rig = with_model(tmp_path, server)
    post = f'{CURL} -H "x-api-key: $KEY" $URL/messages -d'

    await rig.output(f"{post} fail{'x' * 800}; {post} {'x' * 400}")

    assert rig.host.tokens == 100


async def test_a_model_that_is_down_and_a_garbled_request_get_an_answer_and_not_a_crash(tmp_path, server):
    rig = with_model(tmp_path, server)
    server.shutdown()
    server.server_close()

    text = await rig.output(f"""
        {CURL} --request 'not http' $URL
        {CURL} -H "x-api-key: $KEY" -d x --write-out '%{{http_code}}\\n' $URL/messages
    """)

    assert "mandated: no answer from the model at 127.0.0.1 (could not connect" in text
    assert ")\n502\n" in text


@pytest.mark.parametrize(
    ("entry", "host", "port", "covered"),
    [
        ("Example.org", "example.org", 443, True),
        ("example.org", "example.org", 22, False),
        ("example.org", "a.example.org", 443, False),
        ("example.org:8443", "example.org", 443, False),
        ("*.example.org", "a.b.example.org", 80, True),
        ("*.example.org", "badexample.org", 443, False),
        ("[::1]:8080", "::1", 8080, True),
    ],
)
def test_an_entry_covers_its_names_and_ports_only(entry, host, port, covered):
    assert HostPattern.parse(entry).covers(host, port) == covered


def test_private_addresses_are_known_in_every_spelling():
    private = ["10.1.2.3", "127.0.0.1", "0.0.0.0", "169.254.1.1", "100.64.0.1", "224.0.0.1", "::1", "fd00::1"]
    private += ["::ffff:10.1.2.3", "64:ff9b::10.1.2.3"]
    public = ["93.184.216.34", "64:ff9b::93.184.216.34"]

    assert [address for address in private + public if is_public(ip_address(address))] == public


@pytest.mark.parametrize(
    "events",
    [
        [{"usage": {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 800}}}],
        [{"usage": {"input_tokens": 900, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 800}}}],
        [
            {"usage": {"input_tokens": 60, "cache_creation_input_tokens": 40, "cache_read_input_tokens": 800}},
            {"usage": {"output_tokens": 1}, "text": '"output_tokens": 999'},
            {"usage": {"output_tokens": 50}},
        ],
    ],
)
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_tokens_are_counted_in_each_dialect_however_the_stream_is_cut(events, size):
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    meter = Meter()
    for start in range(0, len(stream), size):
        meter.feed(stream[start : start + size])

    assert meter.tokens == 150
