"""Process 1 of a sandbox: runs the program, and offers the host's proxy on loopback ports.

Usage: forwarder.py LIFELINE PROCESSES PORTS SOCKET PROGRAM [ARGUMENT...]

PORTS holds words of the form ADDRESS,PORT,TARGET. A port leads to the proxy or, through it, to its TARGET.
When this process exits, the kernel ends every other one in the sandbox.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import _thread
import os
import resource
import sys


def pump(source: socket.socket, sink: socket.socket) -> None:
    try:
        try:
            while chunk := source.recv(65536):
                sink.sendall(chunk)
        finally:
            sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass


def open_tunnel(proxy: socket.socket, target: str) -> bool:
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    answer = b""
    # Byte by byte, since what follows is the client's.
    while not answer.endswith(b"\r\n\r\n") and (byte := proxy.recv(1)):
        answer += byte
    return answer.startswith(b"HTTP/1.1 200")


def forward(descriptor: int, path: str, target: str) -> None:
    client, proxy = socket.socket(fileno=descriptor), socket.socket(socket.AF_UNIX)
    try:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.connect(path)
        if not target or open_tunnel(proxy, target):
            _thread.start_new_thread(pump, (client, proxy))
            pump(proxy, client)
    except OSError:
        pass
    finally:
        client.close()
        proxy.close()


def serve(listener: socket.socket, path: str, target: str) -> None:
    while True:
        _thread.start_new_thread(forward, (listener._accept()[0], path, target))  # type: ignore[attr-defined]


def main(lifeline: int, processes: int, ports: str, path: str, command: list[str]) -> int:
    # Process 1 gets only the signals that it handles, so nothing in the sandbox can end it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.set_inheritable(lifeline, False)
    # In a user namespace this counts the sandbox's processes alone. It leaves room for the watchdog to see the excess.
    if not 0 <= resource.getrlimit(resource.RLIMIT_NPROC)[0] <= 2 * processes:
        resource.setrlimit(resource.RLIMIT_NPROC, (2 * processes, 2 * processes))
    for address, port, target in (word.split(",") for word in ports.split()):
        try:
            listener = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            listener.bind((address, int(port)))
        except OSError:
            # A machine need not have IPv6.
            if ":" in address:
                continue
            raise
        listener.listen()
        _thread.start_new_thread(serve, (listener, path, target))
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.write(lifeline, b"!")
    os.close(lifeline)
    while (ended := os.wait())[0] != child:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4], sys.argv[5:]))
