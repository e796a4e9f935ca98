import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from distributed import Security

from wsi_pipeline.pipeline.tls import confine_tls_errors


@pytest.fixture
def connect():
    """Gives both ends of a new TLS connection."""
    security = Security.temporary()
    serving, calling = security.get_listen_args("scheduler"), security.get_connection_args("worker")
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:

        def ends():
            caller = thread.submit(calling["ssl_context"].wrap_socket, socket.create_connection(listener.getsockname()))
            server = serving["ssl_context"].wrap_socket(listener.accept()[0], server_side=True)
            return stack.enter_context(server), stack.enter_context(caller.result())

        yield ends


@pytest.mark.parametrize("calls", ["send send send", "send recv recv", "recv recv send"])
def test_a_dead_peer_leaves_another_connection_sound(connect, calls):
    confine_tls_errors()
    (sound, _), (broken, peer) = connect(), connect()
    sound.setblocking(False)
    peer.close()
    for call in calls.split():
        time.sleep(0.02)
        with suppress(OSError):
            broken.send(b"anyone there?") if call == "send" else broken.recv(1)
        with pytest.raises(ssl.SSLWantReadError):
            sound.recv(1)
