"""Keep one dead TLS peer from breaking the connections to the others.

Python leaves a broken pipe in OpenSSL's queue of errors, and the thread's next read on any connection raises it
(https://github.com/python/cpython/issues/148594). A scheduler would then drop a sound worker, or the client.
"""

import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client


def confine_tls_errors() -> None:
    """In this process, from now on."""
    for name in ("do_handshake", "read", "send"):
        if (call := getattr(ssl.SSLSocket, name)).__module__ != __name__:
            setattr(ssl.SSLSocket, name, _leaving_no_error(call))


def _leaving_no_error(call: Callable[..., Any]) -> Callable[..., Any]:
    def confined(*arguments: Any, **options: Any) -> Any:
        try:
            return call(*arguments, **options)
        except ConnectionError:
            with suppress(ssl.SSLError):  # no call is meant for emptying the queue, but this refusal does
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none at all")
            raise

    return confined


def confine_on_scheduler(client: "Client") -> None:
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a scheduler needs only Dask
    with suppress(ValueError):  # its owner has blocked this call
        client.run_on_scheduler(confine_tls_errors)
