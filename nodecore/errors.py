"""Expected failures. Each is reported as one line, never as a traceback."""


class NodectlError(Exception):
    """An operation failed or did not finish. Retrying later may work."""

    exit_status = 1


class SettingsError(NodectlError):
    """The settings or arguments are wrong. Retrying will not help."""

    exit_status = 2
