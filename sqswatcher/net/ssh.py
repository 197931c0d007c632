"""SSH connections to nodes. Each ends by its deadline, even if the node hangs."""

import contextlib
import errno
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator

import paramiko

from nodecore.durations import format_duration
from nodecore.errors import NodectlError
from nodecore.settings import ClusterSettings
from nodecore.text import printable, printable_lines
from sqswatcher.model.remote_task import RemoteTaskResult, TaskStatus
from sqswatcher.net.ssh_auth import Login, SetupError, find_login

CONNECT_SECONDS = 10
# The end of a command's output is kept, since that is where its error is.
KEPT_BYTES = 8192
_NO_RESPONSE_ERRORS = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)
_CONNECTION_ERRORS = (paramiko.SSHException, OSError, EOFError)

HostKeyCheck = Callable[[str], bool]
"""Returns whether a host key is the one expected for the machine."""


class _NoResponseError(NodectlError):
    """There is no sign of a working machine at the address."""


class Ssh:
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster
        # paramiko logs a traceback for each failed connection. nodectl reports one line instead.
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)

    def run(
        self,
        host: str,
        address: str | None,
        trusts_key: HostKeyCheck,
        command: str | None,
        seconds: float,
    ) -> RemoteTaskResult:
        """With no command, only exchange keys. That needs no credentials and is not a login."""
        deadline = time.monotonic() + seconds
        try:
            login = find_login(self._cluster, host, address)
            with _connected(login, deadline) as transport:
                key = transport.get_remote_server_key()
                if not trusts_key(f"{key.get_name()} {key.get_base64()}"):
                    raise NodectlError("the host key has changed since nodectl first connected")
                if command is None:
                    return RemoteTaskResult(TaskStatus.DONE)
                login.authenticate(transport)
                return _execute(transport, command, deadline, seconds)
        except _NoResponseError as error:
            return RemoteTaskResult(TaskStatus.NO_RESPONSE, str(error))
        except SetupError as error:
            return RemoteTaskResult(TaskStatus.LOCAL_ERROR, printable(str(error)))
        except NodectlError as error:
            return RemoteTaskResult(TaskStatus.FAILED, printable(str(error)))
        except _CONNECTION_ERRORS as error:
            if time.monotonic() >= deadline:
                cause = f"timed out after {format_duration(seconds)}"
            else:
                cause = str(error) or "the connection was closed"
            return RemoteTaskResult(TaskStatus.FAILED, printable(cause))


@contextlib.contextmanager
def _connected(login: Login, deadline: float) -> Iterator[paramiko.Transport]:
    where = f"{login.address} port {login.port}"
    timeout = min(CONNECT_SECONDS, deadline - time.monotonic())
    try:
        connection = socket.create_connection((login.address, login.port), max(0.1, timeout))
    except OSError as error:
        if isinstance(error, TimeoutError) or error.errno in _NO_RESPONSE_ERRORS:
            raise _NoResponseError(f"no answer from {where}") from None
        raise NodectlError(f"cannot connect to {where}: {error.strerror or error}") from None
    # Several of paramiko's waits have no timeout, but all of them end when the socket is shut down.
    watchdog = threading.Timer(deadline - time.monotonic(), _disconnect, [connection])
    watchdog.daemon = True
    watchdog.start()
    began = time.monotonic()
    try:
        with connection, paramiko.Transport(connection) as transport:
            transport.banner_timeout = transport.handshake_timeout = CONNECT_SECONDS
            try:
                transport.start_client()
            except _CONNECTION_ERRORS:
                # The kernel can keep accepting connections long after the rest of the machine
                # hangs.
                if not transport.remote_version and time.monotonic() - began > 0.8 * timeout:
                    raise _NoResponseError(
                        f"{where} accepted the connection but sent no SSH banner"
                    ) from None
                raise
            yield transport
    finally:
        watchdog.cancel()


def _disconnect(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _execute(
    transport: paramiko.Transport, command: str, deadline: float, limit: float
) -> RemoteTaskResult:
    output = b""
    with transport.open_session() as channel:
        channel.set_combine_stderr(True)
        channel.exec_command(command)
        channel.shutdown_write()
        # Wait for the exit status, not for the end of the output: a daemon started by the command
        # may keep the output open.
        while (channel.recv_ready() or not channel.exit_status_ready()) and (
            time.monotonic() < deadline
        ):
            if channel.recv_ready():
                output = (output + channel.recv(1 << 16))[-KEPT_BYTES:]
            else:
                channel.status_event.wait(0.05)
        status = channel.recv_exit_status() if channel.exit_status_ready() else -1
    text = printable_lines(output.decode(errors="replace"))
    if status == 0:
        return RemoteTaskResult(TaskStatus.DONE, output=text)
    if status > 0:
        detail = f"the command exited {status}"
    elif time.monotonic() >= deadline:
        detail = f"timed out after {format_duration(limit)}"
    else:
        detail = "the command was killed, or the connection was lost"
    last_line = text.rpartition("\n")[2][-200:]
    return RemoteTaskResult(
        TaskStatus.FAILED, f"{detail}: {last_line}" if last_line else detail, text
    )
