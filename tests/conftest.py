import os

import pytest

from tests.lab import network
from tests.lab.aws import DUMMY_ENVIRONMENT
from tests.lab.cluster import Lab

OBSTACLE = network.obstacle()


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in DUMMY_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")


@pytest.fixture
def needs_lab():
    if OBSTACLE and os.environ.get("CI") == "true":
        pytest.fail(f"CI must run the real-cluster tests, but {OBSTACLE}")
    if OBSTACLE:
        pytest.skip(OBSTACLE)


def running_lab(profile):
    """A scheduler's name, or that with "stock-" before it.

    Whatever a test does, the scheduler's master must come through it, no daemon may log a
    traceback, and the policies that `nodectl init` generates must allow every call to AWS.
    """
    with Lab(profile.removeprefix("stock-"), forked=True, stock="stock" in profile) as lab:
        yield lab
        lab.scheduler.check_health()
        assert bool(lab.tracebacks()) == lab.expects_traceback, "\n".join(lab.tracebacks())
        assert not lab.calls_beyond_our_rights()


@pytest.fixture(params=["sge", "slurm"])
def lab(request, needs_lab):
    """A cluster on each real scheduler in turn. `tests.marks.on` chooses other profiles."""
    yield from running_lab(request.param)


@pytest.fixture
def growing(lab):
    lab.configure("pool:compute", scale_up="yes")
    return lab


@pytest.fixture
def sge(needs_lab):
    yield from running_lab("sge")


@pytest.fixture(params=["slurm", "old-slurm"])
def slurm(request, needs_lab):
    yield from running_lab(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("unit", "released") and "needs_lab" not in item.fixturenames:
            item.add_marker("quick")
    # A long wait costs nothing while other tests run, but all of its length if it comes last.
    items.sort(key=lambda item: not item.get_closest_marker("waits_long"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Attach the lab's logs to a failure, since they vanish with it."""
    report = yield
    if report.failed and call.when == "call":
        for lab in [value for value in item.funcargs.values() if isinstance(value, Lab)]:
            for name, text in lab.logs().items():
                report.sections.append((name, text[-6000:]))
    return report


def pytest_terminal_summary(terminalreporter):
    if OBSTACLE:
        terminalreporter.write_line(f"Left out: every test on a real cluster, since {OBSTACLE}.")
