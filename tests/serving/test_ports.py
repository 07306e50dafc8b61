import socket

import pytest

from waystate.serving.service import spare_port


def test_a_spare_port_is_given_to_nobody_else():
    ports = {spare_port() for _ in range(300)}
    assert len(ports) == 300
    for _ in range(300):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in ports


@pytest.mark.parametrize("option", [socket.SO_REUSEADDR, socket.SO_REUSEPORT])
def test_a_spare_port_refuses_calls_until_its_server_has_it(option):
    address = ("127.0.0.1", spare_port())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    with socket.socket() as server:
        server.setsockopt(socket.SOL_SOCKET, option, 1)
        server.bind(address)
        server.listen()
        socket.create_connection(address).close()
