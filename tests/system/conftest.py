"""The test beds, and the rule that no test may be skipped."""

import signal
from types import SimpleNamespace

import pytest

from copies import Site
from programs import Programs
from testbed import Cluster
from transfers import DATA, OLD, Command


def pytest_configure(config):
    # Under nohup, the workers and every program that a test starts would ignore it too.
    if not hasattr(config, "workerinput"):
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def cluster():
    with Cluster() as made:
        yield made


@pytest.fixture
def host(cluster):
    return cluster.add_host()


@pytest.fixture(scope="session")
def roce():
    """Two Soft-RoCE guests and a plain host on one bridge. Booted once: leave it as it was."""
    with Cluster() as made:
        yield SimpleNamespace(cluster=made, guests=made.add_guests(2), host=made.add_host())


@pytest.fixture
def start():
    """Starts programs in the background, and ends those that outlast the test."""
    with Programs() as programs:
        yield programs


@pytest.fixture
def run():
    """Starts put or get in the background."""
    commands = []

    def start(node, *arguments, script='exec "$@"', **options):
        commands.append(Command(node, arguments, script, options))
        return commands[-1]

    yield start
    for command in commands:
        with command.process:
            command.process.kill()


@pytest.fixture
def site(cluster, tmp_path):
    return Site(cluster, tmp_path)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(DATA)
    return tmp_path / "source"


@pytest.fixture
def target(tmp_path):
    """An existing file, alone in its folder."""
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "target").write_bytes(OLD)
    return tmp_path / "folder" / "target"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Where tests run side by side, one worker has the guests, and so the most to do."""
    def needs_guests(item):
        return "roce" in item.fixturenames or item.get_closest_marker("roce") is not None

    # The unit tests take longest, and must not be left for last.
    items.sort(key=lambda item: (not needs_guests(item), item.path.name != "test_unit.py"))
    for item in filter(needs_guests, items):
        item.add_marker(pytest.mark.xdist_group("roce"))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a skipped test is a failed one: {report.longrepr}"
