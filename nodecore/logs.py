"""Sets up logging to stderr, and keeps repeating failures from flooding the log."""

import json
import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime

from nodecore.text import printable

ErrorListener = Callable[[str, Exception | None], None]
"""Called after each attempt with the activity's name, and the error or None on success."""


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr(log_format: str) -> None:
    """In JSON format, a log record's `fields` attribute is merged into its line."""
    handler = logging.StreamHandler()
    text = "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(_JsonLines() if log_format == "json" else logging.Formatter(text))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("nodecore", "nodewatcher", "sqswatcher"):
        logging.getLogger(package).setLevel(logging.INFO)


class FailureLogger:
    """Logs a repeating failure once per cause, and once more when the activity recovers."""

    def __init__(
        self, log: logging.Logger, activity: str, error_listener: ErrorListener | None = None
    ) -> None:
        self._log = log
        self._error_listener = error_listener or (lambda *_: None)
        self.activity = activity
        self._causes: set[str] = set()

    def failed(self, error: Exception, *, expected: bool = True) -> None:
        self._error_listener(self.activity, error)
        message = printable(str(error))
        # Ignore request ids, ports and byte counts, which differ between attempts.
        cause = re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "", message)
        if cause not in self._causes:
            self._causes.add(cause)
            line = f"{self.activity} failed, and will be retried: {message}"
            self._log.error("%s", line, exc_info=None if expected else error)

    def ended(self) -> None:
        self._error_listener(self.activity, None)
        if self._causes:
            self._causes.clear()
            self._log.info("%s works again", self.activity)
