"""The base of every fake HTTP server."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FakeServer(ThreadingHTTPServer):
    """Serves on a free loopback port until it is closed. Keywords become attributes, for the handler to read."""

    def __init__(self, handler, **attributes):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.origin = f"http://{self.address}"
        vars(self).update(attributes)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *exception):
        self.close()


class FakeHandler(BaseHTTPRequestHandler):
    """A subclass defines `respond`, which gets requests of every method."""

    disable_nagle_algorithm = True

    def do_GET(self):
        self.respond()

    do_POST = do_PATCH = do_GET

    def handle(self):
        # Clients hang up, for example on an answer that is late or too large.
        with suppress(ConnectionError):
            super().handle()

    def read_body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *line):
        pass
