"""Generates the files that `nodectl init` writes."""

from dataclasses import dataclass

from nodecore.errors import SettingsError
from nodectl.deploy.site import Site
from nodectl.templating import render

MAX_USER_DATA_BYTES = 16 * 1024
UNITS = "/etc/systemd/system"


@dataclass(frozen=True)
class InstalledFile:
    """A generated file, and where it goes on a machine."""

    name: str
    path: str
    mode: str = "0644"


def installed_files(site: Site, role: str) -> list[InstalledFile]:
    installed = [
        InstalledFile("nodectl.cfg", "/etc/nodectl/nodectl.cfg"),
        InstalledFile("install.sh", "/etc/nodectl/install.sh", "0700"),
        # Only root may read this file, because it may contain a proxy password.
        InstalledFile(f"{role}.env", "/etc/nodectl/environment", "0600"),
    ]
    if role == "compute":
        units = ["nodewatcher.service", *(["nodectl-scheduler.service"] * bool(site.start_command))]
        return installed + [InstalledFile(name, f"{UNITS}/{name}") for name in units]
    # While sqswatcher runs with --observe, cron must not act either, so the entry goes elsewhere.
    cron = "/etc/nodectl/nodectl.cron" if site.observe_first else "/etc/cron.d/nodectl"
    return [
        *installed,
        InstalledFile("sqswatcher.service", f"{UNITS}/sqswatcher.service"),
        InstalledFile("nodectl.cron", cron),
    ]


def generate(site: Site) -> dict[str, str]:
    files = {"cloudformation.yaml": render("cloudformation.yaml", site=site)}
    for role, unit in (("head", "sqswatcher"), ("compute", "nodewatcher")):
        installed = installed_files(site, role)
        for name in (each.name for each in installed):
            template = "environment" if name.endswith(".env") else name
            files[name] = render(template, site=site, role=role)
        user_data = render(
            "user-data.yaml", site=site, role=role, unit=unit, installed=installed, files=files
        )
        if len(user_data.encode()) > MAX_USER_DATA_BYTES:
            raise SettingsError(
                "the user data would exceed EC2's limit of 16 KiB; give fewer groups"
            )
        files[f"{role}-user-data.yaml"] = user_data
    return files
