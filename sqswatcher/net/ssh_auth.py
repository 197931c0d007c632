"""Finds the SSH address, user and keys: from the settings, then ssh_config, then SSH's defaults."""

import contextlib
import getpass
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from nodecore.errors import NodectlError
from nodecore.settings import ClusterSettings

DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
NO_KEY = "no SSH key was found; set ssh_key"

Options = dict[str, str | list[str]]


class SetupError(NodectlError):
    """The head's SSH setup is broken, so a login to any node would fail."""


@dataclass(frozen=True)
class Login:
    address: str
    port: int
    user: str
    key_files: tuple[Path, ...]
    passphrase_file: Path | None

    def authenticate(self, transport: paramiko.Transport) -> None:
        problems: list[str] = []
        tried = 0
        with contextlib.closing(paramiko.Agent()) as agent:
            for key in self._keys(agent, problems):
                tried += 1
                with contextlib.suppress(paramiko.AuthenticationException):
                    transport.auth_publickey(self.user, key)
                if transport.is_authenticated():
                    return
        if problems or not tried:
            raise SetupError("; ".join(problems) or NO_KEY)
        raise NodectlError(f"the host accepts none of nodectl's SSH keys for the user {self.user}")

    def problems(self) -> list[str]:
        """Problems that would prevent a login to any node. Makes no connection."""
        problems: list[str] = []
        with contextlib.closing(paramiko.Agent()) as agent:
            usable = list(self._keys(agent, problems))
        return problems or ([] if usable else [NO_KEY])

    def _keys(self, agent: paramiko.Agent, problems: list[str]) -> Iterator[paramiko.PKey]:
        for path in self.key_files:
            try:
                passphrase = self.passphrase_file and self.passphrase_file.read_bytes()
                yield _load(path, path.stat().st_mtime_ns, (passphrase or b"").rstrip(b"\r\n"))
            except OSError as error:
                problems.append(f"cannot read {error.filename}: {error.strerror}")
            except NodectlError as error:
                problems.append(str(error))
        yield from agent.get_keys()


def find_login(cluster: ClusterSettings, host: str, address: str | None) -> Login:
    path = cluster.ssh_config or Path("~/.ssh/config").expanduser()
    options: Options = {}
    try:
        if cluster.ssh_config or path.exists():
            options = _look_up(paramiko.SSHConfig.from_path(str(path)), host, address)
        port = int(str(options.get("port", 22)))
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise SetupError(f"cannot read {path}: {error}") from None
    default_keys = [key for key in DEFAULT_KEYS if Path(key).expanduser().exists()]
    keys = [str(cluster.ssh_key)] if cluster.ssh_key else options.get("identityfile", default_keys)
    return Login(
        address=str(options.get("hostname") or address or host),
        port=port,
        user=cluster.ssh_user or str(options.get("user") or getpass.getuser()),
        key_files=tuple(Path(key).expanduser() for key in keys),
        passphrase_file=cluster.ssh_passphrase_file,
    )


def _look_up(config: paramiko.SSHConfig, host: str, address: str | None) -> Options:
    """The options for the host's name, then those for its address, then those for all hosts."""
    general = config.lookup("any-other-host.invalid")
    options: Options = {key: value for key, value in general.items() if key != "hostname"}
    for name in filter(None, [address, host]):
        for key, value in config.lookup(name).items():
            if value != general.get(key) and (key, value) != ("hostname", name):
                options[key] = value
    return options


@lru_cache(maxsize=16)
def _load(path: Path, _modified: int, passphrase: bytes) -> paramiko.PKey:
    """Cached, because decrypting a key is deliberately slow."""
    try:
        try:
            return paramiko.PKey.from_path(path)
        except (TypeError, paramiko.PasswordRequiredException):
            if not passphrase:
                raise NodectlError(
                    f"the key needs a passphrase; set ssh_passphrase_file for {path}"
                ) from None
        return paramiko.PKey.from_path(path, passphrase)  # type: ignore[arg-type]
    except (ValueError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType):
        cause = "the passphrase is wrong, or the file" if passphrase else "the file"
        raise NodectlError(f"cannot use {path}: {cause} is not a supported private key") from None
