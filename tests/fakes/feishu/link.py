"""The server's end of the long connection."""

import json
import socket
import threading
import uuid
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.fakes.feishu.wire import CONTROL, DATA, WireFrame

SERVICE = 33554678


class Link:
    def __init__(self):
        self.timing = {"ReconnectCount": -1, "ReconnectInterval": 0.1, "ReconnectNonce": 0, "PingInterval": 120}
        self.refusal = None
        """Headers with which handshakes are refused."""
        self.opened = 0
        self.pings = 0
        self.acks = []
        self.unacknowledged = {}
        self._sockets = []
        self._server = serve(self._converse, "127.0.0.1", 0, process_request=self._admit, ping_interval=None)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/ws/v2?device_id=7&service_id={SERVICE}"
        self.url += f"&access_key={uuid.uuid4().hex}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    @property
    def connected(self):
        return bool(self._sockets)

    def push(self, envelope, parts=1):
        """Send an event; its parts go last first. With no connection it is lost."""
        payload, name = json.dumps(envelope, ensure_ascii=False).encode(), uuid.uuid4().hex
        self.unacknowledged[name] = envelope
        for index in reversed(range(parts)):
            headers = {"type": "event", "message_id": name, "trace_id": name, "sum": str(parts), "seq": str(index)}
            part = payload[index * len(payload) // parts : (index + 1) * len(payload) // parts]
            self.send(WireFrame(DATA, headers, part, len(self.acks) + 1, SERVICE, {7: b"json", 9: b"log"}).encode())

    def redeliver(self):
        """What Feishu does 15 s after an event that got no code 200."""
        for name in list(self.unacknowledged):
            # The server's thread may take an acknowledgement meanwhile.
            if event := self.unacknowledged.pop(name, None):
                self.push(event)

    def send(self, data):
        for connection in self._sockets[-1:]:
            with suppress(ConnectionClosed):
                connection.send(data)

    def fall_silent(self):
        """Open connections stay open, but carry nothing more."""
        self._sockets = []

    def drop(self):
        dropped, self._sockets = self._sockets, []
        for connection in dropped:
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.drop()
        self._server.shutdown()

    def _admit(self, connection, request):
        if self.refusal is None and self.url.endswith(request.path):
            return None
        response = connection.respond(400, "")
        response.headers.update(self.refusal or {"handshake-status": "403", "handshake-msg": "forbidden"})
        return response

    def _converse(self, connection):
        self._sockets.append(connection)
        self.opened += 1
        with suppress(ConnectionClosed):
            for data in connection:
                if connection in self._sockets:
                    self._take(WireFrame.decode(data), connection)
        self._sockets = [each for each in self._sockets if each is not connection]

    def _take(self, frame, connection):
        if frame.method == CONTROL:
            assert (frame.headers, frame.service) == ({"type": "ping"}, SERVICE)
            self.pings += 1
            connection.send(WireFrame(CONTROL, {"type": "pong"}, json.dumps(self.timing).encode()).encode())
            return
        if json.loads(frame.payload)["code"] == 200:
            self.unacknowledged.pop(frame.headers.get("message_id"), None)
        self.acks.append(frame)
