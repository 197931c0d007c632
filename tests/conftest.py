import os

import pytest

from tests.lab import network
from tests.lab.aws import DUMMY_ENVIRONMENT
from tests.lab.cluster import Lab

WHY_NO_LAB = network.why_unavailable()


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in DUMMY_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")


@pytest.fixture
def needs_lab():
    if WHY_NO_LAB and os.environ.get("CI") == "true":
        pytest.fail(f"CI must run the real-cluster tests, but {WHY_NO_LAB}")
    if WHY_NO_LAB:
        pytest.skip(WHY_NO_LAB)


def running_lab(profile):
    """Yield a lab. `profile` is a scheduler's name, optionally prefixed with "stock-".

    After every test, the scheduler's master must still be healthy, no daemon may log a
    traceback, and the policies that `nodectl init` generates must allow every call to AWS.
    """
    with Lab(profile.removeprefix("stock-"), forked=True, stock="stock" in profile) as lab:
        yield lab
        lab.scheduler.check_health()
        assert bool(lab.tracebacks()) == lab.expects_traceback, "\n".join(lab.tracebacks())
        assert not lab.calls_denied_by_iam()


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
    # Start the slow tests first, so that their waits overlap with the other tests.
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
    if WHY_NO_LAB:
        terminalreporter.write_line(f"Skipped all tests on a real cluster, because {WHY_NO_LAB}.")
