"""This runs in a sandbox's pod before anything of the task's does, and fails unless the pod is cut off.

Its argument is a JSON object: `addresses`, to none of which it may be able to connect; `seconds`, for which it waits
for that; and `unplug`, whether it is first to take the pod's network interfaces down.
"""

import contextlib
import fcntl
import json
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

REACHED = 42
"""Its exit status if it could connect. It has then printed the address."""

_CONNECT_SECONDS = 1.5
"""Long enough for a lost packet to be sent again."""
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_REQUEST = struct.Struct("16sH22x")


def unplug() -> None:
    with socket.socket() as handle:
        for name in (name.encode() for _, name in socket.if_nameindex() if name != "lo"):
            _, flags = _REQUEST.unpack(fcntl.ioctl(handle, _GET_FLAGS, _REQUEST.pack(name, 0)))
            fcntl.ioctl(handle, _SET_FLAGS, _REQUEST.pack(name, flags & ~_UP))


def reached(host: str, port: int) -> str:
    with contextlib.suppress(OSError), socket.create_connection((host, port), _CONNECT_SECONDS):
        return f"{host}:{port}"
    return ""


def main() -> None:
    order = json.loads(sys.argv[1])
    if order["unplug"]:
        unplug()
    end = time.monotonic() + order["seconds"]
    with ThreadPoolExecutor(len(order["addresses"])) as pool:
        # A cluster may apply its policies to a new pod only after that has started.
        while found := max(pool.map(lambda address: reached(*address), order["addresses"])):
            if time.monotonic() > end:
                print(found)
                sys.exit(REACHED)
            time.sleep(0.5)


if __name__ == "__main__":
    main()
