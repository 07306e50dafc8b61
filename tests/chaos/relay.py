"""Passes connections on between loopback ports. While this process is stopped, nothing passes and nothing closes.

python tests/chaos/relay.py PORT:TARGET...
"""

import contextlib
import socket
import sys
import threading


def listen(listener, target):
    while True:
        near, _ = listener.accept()
        try:
            far = socket.create_connection(("127.0.0.1", target))
        except OSError:
            near.close()
            continue
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=copy, args=(source, sink), daemon=True).start()


def copy(source, sink):
    with source, contextlib.suppress(OSError):
        try:
            while data := source.recv(2**16):
                sink.sendall(data)
        finally:
            sink.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    for pair in sys.argv[1:]:
        port, target = map(int, pair.split(":"))
        listener = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=listen, args=(listener, target), daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()  # It ends with its parent.
