"""Connects standard input and output to a Unix socket. The agent starts this as an MCP server, to reach the host's.

Usage: bridge.py SOCKET
"""

import _thread
import os
import socket
import sys


def send(host: socket.socket) -> None:
    while chunk := os.read(0, 65536):
        host.sendall(chunk)
    host.shutdown(socket.SHUT_WR)


def main(path: str) -> None:
    # A socket's address is limited to about 100 bytes, and the home's path can be longer.
    folder, name = os.path.split(path)
    os.chdir(folder)
    host = socket.socket(socket.AF_UNIX)
    host.connect(name)
    _thread.start_new_thread(send, (host,))
    while chunk := host.recv(65536):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
