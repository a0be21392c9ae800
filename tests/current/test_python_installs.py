"""The three ways to install the Python package, with conda-forge's pip and scikit-build-core."""

import shutil
import sys

import pytest

from programs import ROOT
from testbed.process import run

PYTHON = ROOT / "build/current/pytorch-cpu/bin/python"
OFFLINE = ["--no-build-isolation", "--no-index", "--no-cache-dir"]

# Most of the library's objects come from ./dev's build, and the builds share the rest by ccache.
LAUNCHER = (f"{ROOT}/tests/system/consumer/reuse_objects.sh;"
            f"{ROOT}/build/release/src/CMakeFiles/verbcast_objects.dir;ccache")

# With no site-packages, and so with neither NumPy nor PyTorch.
USE = """
import importlib.metadata, importlib.resources, importlib.util, sys
sys.path.insert(0, sys.argv[1])
import verbcast
assert importlib.util.find_spec("numpy") is None
assert verbcast.__version__ == importlib.metadata.version("verbcast")
assert importlib.resources.files(verbcast).joinpath("py.typed").is_file()
with verbcast.StreamSender("any", interface="eth0", min_receivers=1) as sender:
    with verbcast.StreamReceiver(sender.group, interface="eth0") as receiver:
        sender.send(b"installed")
        sender.finish()
        print(*receiver.messages(60))
print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("installs")


@pytest.fixture
def checkout(scratch):
    """A repository with the files of this one, whether or not their changes are committed."""
    folder = scratch / "checkout"
    git = ["env", "GIT_CONFIG_GLOBAL=/dev/null", "git", "-c", "user.name=test", "-c", "user.email="]
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", "build"))
    for step in ("init", "add .", "commit --message all"):
        run([*git, *step.split()], cwd=folder)
    return folder


def pip(scratch, *arguments):
    run(["env", "-u", "PYTHONPATH", f"TMPDIR={scratch}", f"CCACHE_BASEDIR={scratch}",
         f"CMAKE_CXX_COMPILER_LAUNCHER={LAUNCHER}", "SKBUILD_BUILD_DIR=build/pip",
         PYTHON, "-m", "pip", *arguments, *OFFLINE], timeout=800)


@pytest.mark.xdist_group("installs")
@pytest.mark.parametrize("way", ["checkout", "git", "wheel"])
def test_an_installed_package_runs_with_its_own_library(cluster, scratch, checkout, tmp_path, way):
    source = f"git+{checkout.as_uri()}" if way == "git" else checkout
    if way == "wheel":
        pip(scratch, "wheel", "--wheel-dir", tmp_path, checkout)
        source, = tmp_path.glob("verbcast-*.whl")
    site = tmp_path / "site"
    pip(scratch, "install", "--no-compile", "--target", site, source)
    shutil.rmtree(checkout)

    def files(folder, pattern):
        return {path.relative_to(folder) for path in folder.rglob(pattern)}

    assert {path.name.split("-")[0] for path in site.iterdir()} == {"verbcast"}
    for pattern in ("*.py", "*.pyi"):
        assert files(site, pattern) == files(ROOT / "python", pattern)
    host = cluster.add_host()
    for python in (PYTHON, sys.executable):
        output = host.run(["env", "-i", python, "-I", "-S", "-B", "-c", USE, site], cwd="/").stdout
        assert output.startswith("b'installed'\n") and f"{site}/verbcast/_native" in output
        assert "libverbcast" not in output and "build/release" not in output
