"""The fixtures and the rules of the other system tests."""

from system.conftest import cluster, pytest_runtest_makereport  # noqa: F401
