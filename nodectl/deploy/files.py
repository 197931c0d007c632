"""The files that set a site up."""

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


def placements(site: Site, role: str) -> list[InstalledFile]:
    placed = [
        InstalledFile("nodectl.cfg", "/etc/nodectl/nodectl.cfg"),
        InstalledFile("install.sh", "/etc/nodectl/install.sh", "0700"),
        # It may hold a proxy's password.
        InstalledFile(f"{role}.env", "/etc/nodectl/environment", "0600"),
    ]
    if role == "compute":
        units = ["nodewatcher.service", *(["nodectl-scheduler.service"] * bool(site.start_command))]
        return placed + [InstalledFile(name, f"{UNITS}/{name}") for name in units]
    # While the daemon only observes, cron must not act either.
    cron = "/etc/nodectl/nodectl.cron" if site.observe_first else "/etc/cron.d/nodectl"
    return [
        *placed,
        InstalledFile("sqswatcher.service", f"{UNITS}/sqswatcher.service"),
        InstalledFile("nodectl.cron", cron),
    ]


def generate(site: Site) -> dict[str, str]:
    files = {"cloudformation.yaml": render("cloudformation.yaml", site=site)}
    for role, unit in (("head", "sqswatcher"), ("compute", "nodewatcher")):
        placed = placements(site, role)
        for name in (each.name for each in placed):
            template = "environment" if name.endswith(".env") else name
            files[name] = render(template, site=site, role=role)
        user_data = render(
            "user-data.yaml", site=site, role=role, unit=unit, placed=placed, files=files
        )
        if len(user_data.encode()) > MAX_USER_DATA_BYTES:
            raise SettingsError("with so many groups, the user data would be over EC2's 16 KiB")
        files[f"{role}-user-data.yaml"] = user_data
    return files
