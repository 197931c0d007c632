"""Tells systemd that a daemon is ready, and that it still works. Elsewhere it does nothing."""

import contextlib
import os
import socket


class SystemdNotifier:
    def __init__(self) -> None:
        # Taken out of the environment, or a daemon that we start would speak in our name.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        for name in ("WATCHDOG_USEC", "WATCHDOG_PID"):
            os.environ.pop(name, None)

    def notify(self, state: str) -> None:
        if self._address:
            abstract = self._address.startswith("@")
            address = f"\0{self._address[1:]}" if abstract else self._address
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link,
            ):
                link.sendto(state.encode(), socket.MSG_DONTWAIT, address)
