from tests.unit.conftest import config, settings  # noqa: F401
