"""An agent in the sandbox, and servers of the test's own on the host's loopback."""

import json
import os
import threading
from ipaddress import ip_address
from types import SimpleNamespace

import anyio
import pytest

from executors.network.proxy import is_public
from executors.network.usage import TokenCounter
from executors.sandbox.standalone import PYTHON
from executors.settings import HostPattern
from tests.executors.rig import MODEL_KEY, Rig, installed, until
from tests.fakes.http import FakeHandler, FakeServer
from tests.support.network import HOST, forward_proxy, private_certificate, tcp_server, web_server

pytestmark = pytest.mark.anyio

# An empty list of exceptions sends loopback addresses to the proxy too.
CURL = "curl --silent --show-error --no-buffer"
PROXIED = f"{CURL} --noproxy ''"


class Handler(FakeHandler):
    def respond(self):
        body = self.read_body()
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(401 if b"fail" in body else 200)
        self.end_headers()
        if b"fail" in body:
            self.wfile.write(f"bad key: {self.headers['authorization']}".encode())
        elif b"stream" in body:
            self.wfile.write(b"first\n")
            self.server.go_on.wait(60)
            self.wfile.write(b"data: {}\n\n" * 50_000)
            self.wfile.write(b'data: {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}\n')
        else:
            self.wfile.write(b"served\n")


@pytest.fixture
def server():
    installed("curl")
    with FakeServer(Handler, requests=[], go_on=threading.Event()) as server:
        yield server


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
    meter = TokenCounter()
    meter.billed = True
    for start in range(0, len(stream), size):
        meter.feed(stream[start : start + size])

    assert meter.total() == 150


def sse(*events):
    return "".join(f"event: any\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]"


@pytest.mark.parametrize(
    ("answer", "tokens"),
    [
        (json.dumps({"content": [{"input": {"cached_tokens": 900}}], "usage": {"input_tokens": 900}}, indent=2), 900),
        (sse({"response": {"tools": [{"usage": {"cached_tokens": 900}}], "usage": {"input_tokens": 900}}}), 900),
        (sse(*[{"choices": [{"delta": {"content": "word"}}], "usage": None}] * 300), 100 + 300),
        (
            sse(
                {"type": "message_start", "message": {"usage": {"input_tokens": 70, "output_tokens": 1}}},
                *[{"type": "content_block_delta", "delta": {"text": "two word"}}] * 20,
            ),
            70 + 40,
        ),
    ],
    ids=["a count in a tool's arguments", "a count in a tool's schema", "no usage", "cut off"],
)
async def test_only_the_providers_own_counts_are_believed_and_the_rest_is_estimated(answer, tokens):
    async def request():
        yield bytes(400)

    meter = TokenCounter()
    assert [chunk async for chunk in meter.count_request(request())] == [bytes(400)]
    meter.feed(answer.encode())

    assert meter.total() == tokens


async def test_an_answer_that_the_agent_hangs_up_on_counts_in_full(tmp_path, server):
    rig = with_model(tmp_path, server)
    ask = f'{CURL} -H "x-api-key: $KEY" -d stream $URL/messages > answer'
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rig.run, f"{ask} & until [ -s answer ]; do sleep 0.01; done; kill $!; wait; >gone; sleep 600")
        await until((rig.work / "gone").exists)
        server.go_on.set()
        await until(lambda: rig.host.tokens)
        tasks.cancel_scope.cancel()

    assert rig.host.tokens == 10


async def test_a_request_that_is_unanswered_when_the_turn_ends_counts(tmp_path):
    asked = threading.Event()

    def think(connection):
        while connection.recv(65536):
            asked.set()

    with tcp_server(think) as port:
        rig = with_model(tmp_path, SimpleNamespace(address=f"127.0.0.1:{port}"))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(rig.run, f'{CURL} -H "x-api-key: $KEY" -d {"x" * 400} $URL/messages')
            await until(asked.is_set)
            await anyio.sleep(0.2)
            tasks.cancel_scope.cancel()

    assert rig.host.tokens == 100


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
async def test_a_listed_loopback_server_is_reached_as_it_is_named_and_the_agents_own_servers_too(
    tmp_path, server, name
):
    rig = Rig(tmp_path, private_hosts=[f"{name}:{server.server_port}"])

    text = await rig.output(f"""
        {CURL} http://{name}:{server.server_port}/
        echo own > page; {PYTHON} -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
        until {CURL} http://{name}:8000/page 2>/dev/null; do sleep 0.05; done
    """)

    assert text == "served\nown\n"


@pytest.mark.parametrize("entry", ["127.0.0.1", "127.0.0.1:3128"])
async def test_a_listed_loopback_port_that_the_sandbox_cannot_offer_leaves_the_model_within_reach(
    tmp_path, server, entry
):
    rig = with_model(tmp_path, server, private_hosts=[entry, server.address])

    text = await rig.output(f'{CURL} http://{server.address}/; {CURL} -H "x-api-key: $KEY" -d x $URL/messages; env')

    assert text.startswith("served\nserved\n")
    assert ("no_proxy=127.0.0.2,localhost,::1\n" in text) == (entry == "127.0.0.1")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("way", ["", "--proxytunnel"])
async def test_listed_hosts_are_reached_through_the_services_own_proxy(tmp_path, server, scheme, way):
    listed = f"{HOST}:{server.server_port}"
    with forward_proxy() as (address, asked):
        rig = Rig(tmp_path, hosts=[listed], private_hosts=[server.address])
        rig.environ["all_proxy"] = f"{scheme}://{address}"

        text = await rig.output(f"""
            {CURL} {way} -d question http://{listed}/a; {PROXIED} {way} http://{server.address}/b
            {CURL} {way} http://other.test/c; env
        """)

    assert [(path, body) for path, _, body in server.requests] == [("/a", b"question"), ("/b", b"")]
    assert asked == [HOST]
    assert address not in text


@pytest.mark.parametrize("way", ["", "--proxytunnel"])
async def test_the_services_proxy_gets_its_password_and_the_agent_its_refusal(tmp_path, way):
    heard = []

    def refuse(connection):
        heard.append(connection.recv(65536))
        connection.sendall(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")

    with tcp_server(refuse) as port:
        rig = Rig(tmp_path, hosts=[HOST])
        rig.environ["ALL_PROXY"] = f"http://me:p%40ss@127.0.0.1:{port}"

        text = await rig.output(f"{CURL} {way} --include http://{HOST}/; true")

    assert b"proxy-authorization: Basic bWU6cEBzcw==" in heard[0]
    assert "407" in text


async def test_a_second_request_on_a_connection_does_not_reach_the_services_proxy(tmp_path):
    heard = bytearray()

    def keep_alive(connection):
        connection.settimeout(0.5)
        while data := connection.recv(65536):
            heard.extend(data)

    requests = "".join(f"GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n\r\n" for host in (HOST, "other.test"))
    with tcp_server(keep_alive) as port:
        rig = Rig(tmp_path, hosts=[HOST])
        rig.environ["http_proxy"] = f"127.0.0.1:{port}"

        await rig.output(f"printf '{requests}' | {PYTHON} ../standalone/bridge.py /mandated/sockets/proxy")

    assert heard.startswith(f"GET http://{HOST}/ ".encode())
    assert b"other.test" not in heard


async def test_a_private_authority_that_the_service_trusts_is_trusted_inside_without_its_key(tmp_path):
    tls, authority = private_certificate(tmp_path)
    with web_server(lambda: [b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nserved\n"], tls) as port:
        node = os.path.realpath(installed("node"))
        rig = Rig(tmp_path, private_hosts=[f"localhost:{port}"], read_only=[node])
        url = f"https://localhost:{port}/"
        assert "certificate" in await rig.output(f"{CURL} {url}; true")
        rig.environ["SSL_CERT_FILE"] = str(authority)

        text = await rig.output(f"""
            {CURL} {url}
            {PYTHON} -c 'import urllib.request as web; print(web.urlopen("{url}").read().decode(), end="")'
            {node} -e 'require("https").get("{url}", answer => answer.pipe(process.stdout))'
            ! grep PRIVATE $SSL_CERT_FILE
        """)

    assert text == "served\n" * 3
