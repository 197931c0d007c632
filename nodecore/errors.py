"""Expected failures. Each is reported as one line, never as a traceback."""


class NodectlError(Exception):
    """Something failed or was left undone, and may work later."""

    exit_status = 1


class SettingsError(NodectlError):
    """The settings or arguments are wrong; repeating will not help."""

    exit_status = 2
