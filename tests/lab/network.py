"""The lab's head node, the files that all its hosts share, and their names."""

import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.lab.machine import SYSTEM_PATH, Machine
from tests.lab.waiting import until

PACKAGES = Path(__file__).parents[2] / ".lab" / "root"
CURRENT_SLURM = PACKAGES.with_name(f"slurm-{os.environ.get('LAB_SLURM_SUITE') or 'trixie'}")
DOMAIN = "us-west-2.compute.internal"
HEAD_ADDRESS = "10.77.100.10"
USER = "labuser"
COLD_SECONDS = 5

# The lab's files live in memory under /opt, as on a real head node. Whatever else the machine
# keeps there stays visible, since the checkout or Python may be among it; its schedulers do not.
# The unpacked packages are laid over /usr/lib, where their programs look for plug-ins.
MOUNT_OPT = """
mkdir /run/opt /run/packages /run/slurm
mount --rbind /opt /run/opt
mount --bind "$1" /run/packages
mount --bind "$2" /run/slurm
mount -t tmpfs -o mode=755 lab /opt
mkdir -p /opt/lab/packages /opt/lab/slurm /opt/lab/logs /opt/lab/etc
mkdir -m 1777 /opt/lab/home
mount --bind -o ro /run/packages /opt/lab/packages
mount --bind -o ro /run/slurm /opt/lab/slurm
mount -t overlay -o lowerdir=/opt/lab/packages/usr/lib:/usr/lib packages /usr/lib
for entry in /run/opt/*; do
    case ${entry##*/} in sge | slurm | lab) continue ;; esac
    if [ -d "$entry" ]; then
        mkdir "/opt/${entry##*/}"
        mount --rbind "$entry" "/opt/${entry##*/}"
    fi
done
"""

MOUNT_ETC = """
cd /opt/lab/etc
for file in *; do [ ! -e "/etc/$file" ] || mount --bind "$file" "/etc/$file"; done
"""


def why_unavailable():
    """Why the lab cannot run here, or None if it can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the lab needs root on Linux"
    if not PACKAGES.is_dir() or not CURRENT_SLURM.is_dir():
        return "the lab's Debian packages are not unpacked; run scripts/setup"
    if not shutil.which("ip", path=SYSTEM_PATH):
        return "the lab needs iproute2; run scripts/setup"
    trial = ["unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true"]
    if subprocess.run(trial, env={"PATH": SYSTEM_PATH}, capture_output=True).returncode:
        return "this machine does not allow new namespaces (a container must be privileged)"
    return None


def ec2_name(address):
    return f"ip-{address.replace('.', '-')}.{DOMAIN}"


class Network:
    """A bridge inside the head's namespace, with no route out and no name server."""

    def __init__(self):
        self.head = Machine(ec2_name(HEAD_ADDRESS), HEAD_ADDRESS)
        self.machines = {}
        self._names = {}
        self._freed_at = {}
        self._lock = threading.Lock()
        self.head.shell(MOUNT_OPT, PACKAGES, CURRENT_SLURM)
        account = f"{USER}:x:4242:4242::/opt/lab/home:/bin/sh\n"
        account += "sshd:x:4243:4243::/run/sshd:/bin/false\n"
        files = {
            "hosts": "127.0.0.1 localhost\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\nservices: files\n",
            "passwd": f"root:x:0:0::/opt/lab/home:/bin/sh\n{account}",
            "shadow": "",
            "group": f"root:x:0:\n{USER}:x:4242:\n",
        }
        for name, text in files.items():
            self.head.write(f"/opt/lab/etc/{name}", text)
        self.head.shell(MOUNT_ETC)
        self.register(HEAD_ADDRESS, self.head.name)

    def register(self, address, name, *aliases):
        """Make a name resolve on every host. The first name given to an address stays."""
        line = " ".join([address, name, name.split(".")[0], *aliases]) + "\n"
        with self._lock:
            if address not in self._names:
                self._names[address] = line
                with self.head.path("/etc/hosts").open("a") as hosts:
                    hosts.write(line)

    def unregister(self, address):
        """Blank a line in place, so that a reader never finds the file half written."""
        with self._lock, self.head.path("/etc/hosts").open("r+") as hosts:
            hosts.seek(hosts.read().index(self._names.pop(address)))
            hosts.write("#")

    def name_of(self, address):
        return self._names[address].split()[1]

    def power_on(self, address):
        self.register(address, ec2_name(address))
        self.machines[address] = Machine(self.name_of(address), address, parent=self.head)
        return self.machines[address]

    def power_off(self, address):
        if machine := self.machines.pop(address, None):
            machine.power_off()
            self._freed_at[address] = time.monotonic()

    def wait_cold(self, address):
        """Slurm takes a machine that comes back within moments for the one that it replaced."""
        cold_at = self._freed_at.get(address, -COLD_SECONDS) + COLD_SECONDS
        until(lambda: time.monotonic() > cold_at, "the last machine's connections to time out")

    def close(self):
        for address in list(self.machines):
            self.power_off(address)
        self.head.power_off()
