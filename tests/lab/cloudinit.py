"""Does with user data what cloud-init and systemd would, on a lab host that has neither."""

import sys
from pathlib import Path

import yaml

from tests.lab.network import MOUNT_ETC

# Whatever the user data writes must end with the host, and not reach this machine's own folders.
OWN_FOLDERS = f"""
mkdir -p /run/bin /run/systemd/system
for folder in /etc /usr/bin /var/lib; do
    own=/run/own$folder
    mkdir -p $own/upper $own/work
    mount -t overlay -o lowerdir=$folder,upperdir=$own/upper,workdir=$own/work own $folder
done
{MOUNT_ETC}
"""

# It runs a unit's own ExecStart, and none of its other settings.
SYSTEMCTL = """#!/bin/sh
for unit; do :; done
[ "$1" != daemon-reload ] || exit 0
set -a; . /etc/nodectl/environment; set +a
command=$(sed -n 's/^ExecStart=//p' "/etc/systemd/system/$unit.service")
eval "exec setsid $command" >> "/opt/lab/logs/$unit" 2>&1 &
echo $! > "/run/$unit.pid"
"""


def boot(machine, user_data):
    document = yaml.safe_load(user_data)
    python = Path(sys.executable).resolve()
    machine.shell(OWN_FOLDERS)
    machine.write("/run/bin/systemctl", SYSTEMCTL, 0o755)
    machine.write("/run/bin/journalctl", "#!/bin/sh\n", 0o755)
    for file in document["write_files"]:
        machine.write(file["path"], file["content"], int(file["permissions"], 8))
    # Drop the variables that point to the lab's settings or scheduler. A real boot has none.
    kept = {k: v for k, v in machine.env.items() if k.startswith("AWS_")}
    path = f"/run/bin:{python.parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    variables = [f"{k}={v}" for k, v in (kept | {"PATH": path, "PIP_COMPILE": "no"}).items()]
    for command in document["runcmd"]:
        machine.run("env", "-i", *variables, "sh", "-c", command, timeout=400)
