"""Joins standard input and output to a Unix socket: the MCP server that an agent starts is really the host's.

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
    # A socket's address holds about 100 bytes, and a home can be deeper than that.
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
