"""SSH connections to nodes. Each ends by its deadline, whatever the other end does."""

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
_ABSENT = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)
_BROKEN = (paramiko.SSHException, OSError, EOFError)

Trust = Callable[[str], bool]
"""Whether a host key is the machine's own."""


class _NoResponseError(NodectlError):
    """Nothing shows that a working machine is there."""


class Ssh:
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster
        # It logs a traceback for each failed connection, which we report in a sentence.
        logging.getLogger("paramiko").setLevel(logging.CRITICAL)

    def run(
        self, host: str, address: str | None, trusts: Trust, command: str | None, seconds: float
    ) -> RemoteTaskResult:
        """With no command it only exchanges keys, which needs no rights and is no login."""
        deadline = time.monotonic() + seconds
        try:
            login = find_login(self._cluster, host, address)
            with _connected(login, deadline) as transport:
                key = transport.get_remote_server_key()
                if not trusts(f"{key.get_name()} {key.get_base64()}"):
                    raise NodectlError("its host key is not the one that it showed at first")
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
        except _BROKEN as error:
            late = time.monotonic() >= deadline
            cause = f"not done in {format_duration(seconds)}" if late else str(error) or "cut off"
            return RemoteTaskResult(TaskStatus.FAILED, printable(cause))


@contextlib.contextmanager
def _connected(login: Login, deadline: float) -> Iterator[paramiko.Transport]:
    where = f"{login.address} port {login.port}"
    patience = min(CONNECT_SECONDS, deadline - time.monotonic())
    try:
        connection = socket.create_connection((login.address, login.port), max(0.1, patience))
    except OSError as error:
        if isinstance(error, TimeoutError) or error.errno in _ABSENT:
            raise _NoResponseError(f"no answer from {where}") from None
        raise NodectlError(f"cannot connect to {where}: {error.strerror or error}") from None
    # Several of paramiko's waits have no limit of their own, but all end when the socket does.
    watchdog = threading.Timer(deadline - time.monotonic(), _hang_up, [connection])
    watchdog.daemon = True
    watchdog.start()
    began = time.monotonic()
    try:
        with connection, paramiko.Transport(connection) as transport:
            transport.banner_timeout = transport.handshake_timeout = CONNECT_SECONDS
            try:
                transport.start_client()
            except _BROKEN:
                # A kernel accepts connections long after the rest of its machine has hung.
                if not transport.remote_version and time.monotonic() - began > 0.8 * patience:
                    raise _NoResponseError(f"{where} accepts, and then says nothing") from None
                raise
            yield transport
    finally:
        watchdog.cancel()


def _hang_up(connection: socket.socket) -> None:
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
        # Not until the end of the output: a daemon that the command starts may hold that open.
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
        detail = f"it exited {status}"
    elif time.monotonic() >= deadline:
        detail = f"not done in {format_duration(limit)}"
    else:
        detail = "it was killed, or the connection was lost"
    last = text.rpartition("\n")[2][-200:]
    return RemoteTaskResult(TaskStatus.FAILED, f"{detail}: {last}" if last else detail, text)
