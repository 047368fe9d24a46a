"""Opens the port."""

import errno
import resource
import ssl
from contextlib import suppress

import trio

from turnkeep.channels.control.settings import ControlSettings

FILES_BESIDE_CONNECTIONS = 1_024


class CannotListen(OSError):
    """The port or the certificate cannot be used. The text says why, and what to do."""


async def open_listeners(settings: ControlSettings) -> list[trio.SocketListener]:
    """A name may have several addresses. They all get the same port."""
    host, port = settings.host, settings.port
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        advice = "Check the gateway's `host` and `port`."
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            advice = "Stop what uses the port, or choose another with --port."
        cause = getattr(error, "strerror", None) or error
        raise CannotListen(f"Cannot listen on {host}:{port}: {cause}. {advice}") from None

    for other in listeners[1:]:
        if port_of(other) != port_of(listeners[0]):
            listeners.remove(other)
            await other.aclose()

    _allow_open_files(settings.limits.connections + FILES_BESIDE_CONNECTIONS)
    return listeners


def port_of(listener: trio.SocketListener) -> int:
    return int(listener.socket.getsockname()[1])


def url_of(settings: ControlSettings, listener: trio.SocketListener) -> str:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    return f"{'wss' if settings.tls_certificate else 'ws'}://{host}:{port_of(listener)}"


def tls_context(settings: ControlSettings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        files = " and ".join(str(path) for path in (settings.tls_certificate, settings.tls_key) if path)
        raise CannotListen(
            f"Cannot use {files} for TLS: {error.strerror}. "
            "Give a PEM certificate and its key, without a passphrase."
        ) from None
    return context


def _allow_open_files(wanted: int) -> None:
    """The usual soft limit, 1,024 or 256, would let clients take the files that the store needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
