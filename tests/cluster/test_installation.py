"""The project as users get it: installed outside the checkout, with only its declared needs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*argv, cwd):
    result = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_reaps_a_dead_host(sge, tmp_path, source):
    # A copy of the working tree, so that uncommitted work is tested and no build litter is left.
    copy = tmp_path / "source"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", copy, cwd=tmp_path)
        (requirement,) = tmp_path.glob("nodectl-*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *arguments, cwd=copy)
        requirement = f"git+file://{copy}"
    run(*pip, "--python", "venv/bin/python", "install", "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(copy)
    programs = tmp_path / "venv" / "bin"
    (dead,) = sge.running_nodes(1)
    job = sge.scheduler.submit(on=dead.name, rerun=False)
    sge.head.run(programs / "nodectl", "reap-dead")
    sge.kill(dead)

    output = sge.head.run(programs / "nodectl", "reap-dead").stdout

    assert f"job {job} of labuser" in output
    assert sge.scheduler.forgot(dead.name)
    for daemon in ("sqswatcher", "nodewatcher"):
        assert "version" in sge.head.run(programs / daemon, "--version").stdout
