"""Where and as whom to log in by SSH: the settings first, then ssh_config, then the usual."""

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

USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
NO_KEY = "there is no key; set ssh_key"

Options = dict[str, str | list[str]]


class SetupError(NodectlError):
    """Something is wrong on the head, so no node will let us in."""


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
        raise NodectlError(f"it accepts none of our keys for the user {self.user}")

    def problems(self) -> list[str]:
        """What would keep us out of any node, found without connecting to one."""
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
    usual = [key for key in USUAL_KEYS if Path(key).expanduser().exists()]
    keys = [str(cluster.ssh_key)] if cluster.ssh_key else options.get("identityfile", usual)
    return Login(
        address=str(options.get("hostname") or address or host),
        port=port,
        user=cluster.ssh_user or str(options.get("user") or getpass.getuser()),
        key_files=tuple(Path(key).expanduser() for key in keys),
        passphrase_file=cluster.ssh_passphrase_file,
    )


def _look_up(config: paramiko.SSHConfig, host: str, address: str | None) -> Options:
    """What the file says of the host's name, else of its address, else of any host."""
    general = config.lookup("any-other-host.invalid")
    options: Options = {key: value for key, value in general.items() if key != "hostname"}
    for name in filter(None, [address, host]):
        for key, value in config.lookup(name).items():
            if value != general.get(key) and (key, value) != ("hostname", name):
                options[key] = value
    return options


@lru_cache(maxsize=16)
def _load(path: Path, _modified: int, passphrase: bytes) -> paramiko.PKey:
    """Cached, since unlocking a key is slow by design."""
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
        cause = "the passphrase is wrong, or it" if passphrase else "it"
        raise NodectlError(f"cannot use {path}: {cause} is no private key") from None
