"""Which labs a test runs on."""

import pytest


def on(*profiles):
    """Give the `lab` fixture these profiles, instead of both schedulers."""
    return pytest.mark.parametrize("lab", profiles, indirect=True)


on_stock_too = on("sge", "slurm", "stock-sge", "stock-slurm")
# For tests that do not depend on the scheduler. The Grid Engine lab is faster.
any_scheduler = on("sge")
