"""A relay on loopback in front of a forge, which sees each exchange before the client gets the answer."""

from contextlib import closing
from http.client import HTTPConnection
from time import perf_counter
from typing import NamedTuple

from tests.fakes.http import FakeHandler, FakeServer

_SET_BY_THE_RELAY = ("content-length", "transfer-encoding", "connection")


class Exchange(NamedTuple):
    method: str
    path: str
    body: bytes
    began: float
    sent_on: float
    """When the relay had read the request and connected, and began to send it on."""
    ended: float

    @property
    def is_write(self):
        """Fetching commits, asking GraphQL and getting an App's token are POSTs too."""
        if self.path.endswith("/graphql"):
            return b"mutation" in self.body
        return self.method != "GET" and not self.path.endswith(("/git-upload-pack", "/access_tokens"))


class Relay(FakeServer):
    """`watch(exchange)` is called once the forge has answered. The forge's links are changed to lead to the relay."""

    def __init__(self, forge_url, watch):
        super().__init__(_Handler, forge_url=forge_url, watch=watch)

    def answer(self, forge, method, path, body, headers):
        """The forge's status, headers and content."""
        forge.request(method, path, body or None, headers)
        answer = forge.getresponse()
        return answer.status, answer.getheaders(), answer.read()


class _Handler(FakeHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        relay, began, body = self.server, perf_counter(), self.read_body()
        with closing(HTTPConnection(relay.forge_url.removeprefix("http://"), timeout=60)) as forge:
            forge.connect()
            sent_on = perf_counter()
            status, headers, content = relay.answer(forge, self.command, self.path, body, dict(self.headers))
        relay.watch(Exchange(self.command, self.path, body, began, sent_on, perf_counter()))
        if any(name.lower() == "content-type" and "json" in value for name, value in headers):
            content = content.replace(relay.forge_url.encode(), relay.origin.encode())
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in _SET_BY_THE_RELAY:
                self.send_header(name, value.replace(relay.forge_url, relay.origin))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
