"""The system calls that a bubblewrap sandbox may not make, as a seccomp filter.

Namespaces do not part the kernel's keyrings, nor the sockets that lead out of a virtual machine. Memory that belongs to
no process and no folder would escape the watch on memory. The rest are common ways into the kernel that a build or a
test can do without. Each fails as if the kernel lacked it, which programs expect.
"""

import errno
import struct

MACHINES = ("x86_64", "aarch64")

_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_SOCKET, _AF_VSOCK = (41, 198), 40
_REFUSED = {
    "add_key": (248, 217),
    "keyctl": (250, 219),
    "request_key": (249, 218),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "msgget": (68, 186),
    "semget": (64, 190),
    "shmget": (29, 194),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
_X32 = 0x40000000
"""From here on, the same calls have other numbers."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENT_AT = 0, 4, 16
_ALLOW, _REFUSE = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def program(machine: str) -> bytes:
    """Each instruction is its code, the instructions to skip if its test holds and if not, and its operand."""
    column = MACHINES.index(machine)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, _ARCHITECTURE[column]), _REFUSE]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _X32), _REFUSE]
    for numbers in _REFUSED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), _REFUSE]
    steps += [(_IF_EQUAL, 0, 3, _SOCKET[column]), (_LOAD, 0, 0, _ARGUMENT_AT), (_IF_EQUAL, 0, 1, _AF_VSOCK)]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, _REFUSE, _ALLOW])
