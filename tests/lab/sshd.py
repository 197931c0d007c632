"""OpenSSH's server on a lab host, and the head's key."""

from tests.lab.waiting import until

PROGRAMS = "/opt/lab/packages/usr"
FOLDER = "/opt/lab/ssh"
KEY = f"{FOLDER}/head"

CONFIG = f"""\
AuthorizedKeysFile {KEY}.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
PidFile /run/sshd.pid
MaxStartups 200
"""


def make_key(machine, path, passphrase=""):
    machine.path(FOLDER).mkdir(exist_ok=True)
    if not machine.path(path).exists():
        options = ["-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path]
        machine.run(f"{PROGRAMS}/bin/ssh-keygen", *options)


def start(machine, identity):
    """Machines of one `identity` share a host key, as an instance's boots do."""
    host_key = f"{FOLDER}/{identity}"
    make_key(machine, host_key)
    machine.write("/run/sshd/config", CONFIG)
    options = ["-D", "-e", "-f", "/run/sshd/config", "-h", host_key]
    daemon = machine.spawn(f"{PROGRAMS}/sbin/sshd", *options, log="/opt/lab/logs/sshd")
    until(machine.path("/run/sshd.pid").exists, "sshd to listen", poll=0.02)
    return daemon
