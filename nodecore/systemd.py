"""Sends readiness and watchdog notifications to systemd. Does nothing outside systemd."""

import contextlib
import os
import socket


class SystemdNotifier:
    def __init__(self) -> None:
        # Remove these variables, or a child daemon would send notifications as this service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        for name in ("WATCHDOG_USEC", "WATCHDOG_PID"):
            os.environ.pop(name, None)

    def notify(self, state: str) -> None:
        if self._address:
            abstract = self._address.startswith("@")
            address = f"\0{self._address[1:]}" if abstract else self._address
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock,
            ):
                sock.sendto(state.encode(), socket.MSG_DONTWAIT, address)
