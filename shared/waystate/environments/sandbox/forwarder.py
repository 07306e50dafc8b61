"""This runs inside a sandbox, on whichever Python that has. It passes connections out through its standard streams.

It prints the port on which it listens. After that, each message either way is a connection's number, a length, and that
many bytes. A length of 0 closes the connection.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import struct
import sys
import threading

HEADER = struct.Struct(">IH")
CHUNK_BYTES = 2**15


def main() -> None:
    listener, turn = socket.socket(), threading.Lock()
    listener.bind(("127.0.0.1", 0))
    listener.listen(128)
    connections: dict[int, socket.socket] = {}

    def send(number: int, data: bytes) -> None:
        with turn:
            sys.stdout.buffer.write(HEADER.pack(number, len(data)) + data)
            sys.stdout.buffer.flush()

    def pass_on(number: int) -> None:
        with contextlib.suppress(OSError):
            for data in iter(lambda: connections[number].recv(CHUNK_BYTES), b""):
                send(number, data)
        send(number, b"")
        connections.pop(number).close()

    def accept() -> None:
        for number in itertools.count():
            connections[number] = listener.accept()[0]
            connections[number].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=pass_on, args=(number,), daemon=True).start()

    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=accept, daemon=True).start()
    for header in iter(lambda: sys.stdin.buffer.read(HEADER.size), b""):
        number, size = HEADER.unpack(header)
        data = sys.stdin.buffer.read(size)
        with contextlib.suppress(KeyError, OSError):
            if data:
                connections[number].sendall(data)
            else:
                connections[number].shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main()
