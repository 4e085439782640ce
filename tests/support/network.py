"""Servers on loopback for testing outside calls: a proxy, and a web server that answers as slowly as it is told to."""

import random
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST = "service.test"
"""A name that only `forward_proxy` knows."""


def free_port():
    """For a server that starts later. It is below the ports that the system gives to other sockets meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextmanager
def tcp_server(handle):
    """Calls `handle(socket)` in a thread for each connection. Gives the port."""

    def quietly(connection, *_):
        with suppress(OSError):
            handle(connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), quietly) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def web_server(answer, tls=None):
    """`answer()` gives the bytes of each response, in the pieces in which to send them."""

    def handle(connection):
        with tls.wrap_socket(connection, server_side=True) if tls else connection as client:
            client.recv(65536)
            for piece in answer():
                client.sendall(piece)
            client.shutdown(socket.SHUT_WR)
            client.recv(65536)

    with tcp_server(handle) as port:
        yield port


def endless(start=b"HTTP/1.1 200 OK\r\n\r\n"):
    """An answer that never ends, and is never silent for long."""
    yield start
    while not threading.Event().wait(0.02):
        yield b" "


@contextmanager
def forward_proxy():
    """An HTTP and SOCKS5 proxy that takes every name for 127.0.0.1. Gives its address and the hosts asked for."""
    asked = []

    def handle(client):
        first, unsent = client.recv(65536), b""
        if first[0] == 5:
            client.sendall(b"\5\0")
            request = client.recv(512)
            host, port = request[5:-2].decode(), int.from_bytes(request[-2:])
            client.sendall(b"\5\0\0\1" + bytes(6))
        else:
            method, target = first.decode("latin-1").split()[:2]
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            host, port = url.hostname, url.port
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                unsent = first.replace(f"http://{url.netloc}".encode(), b"", 1)
        asked.append(host)
        with socket.create_connection(("127.0.0.1", port)) as server:
            server.sendall(unsent)
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if ready is client else client).sendall(data)

    with tcp_server(handle) as port:
        yield f"127.0.0.1:{port}", asked


def private_certificate(folder):
    """A server's TLS context for HOST and localhost, and the file that a client must trust."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Private CA")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST), x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, folder / "private.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context, file
