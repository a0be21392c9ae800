"""The examples, the demonstration and the installed tree."""

import re
import subprocess

import pytest

from programs import ROOT, built


@pytest.mark.parametrize("example, output", [
    ("hello", r"(\S+#\d+ to 239\.19[2-5]\.\d+\.\d+: hello, everyone\n)\1"),
    ("event_loop", r"239\.19[2-5]\.\d+\.\d+: hello\n"),
    ("stream", r"(0: once\n1: and in order\n)\1"),
    ("team", r"(hello from 0; squares: 0 1 4\n){3}")])
def test_an_example_runs_on_every_fabric(roce, example, output):
    for node, interface in ((roce.host, ""), (roce.host, "eth0"), (roce.guests[0], "eth0")):
        result = node.run([built(f"example_{example}")], env={"VERBCAST_INTERFACE": interface})
        assert re.fullmatch(output, result.stdout)


def test_the_example_with_its_own_queue_pair_needs_a_device(roce):
    example, env = [built("example_own_queue_pair")], {"VERBCAST_INTERFACE": "eth0"}
    assert roce.guests[0].run(example, env=env).stdout == "hello\n"
    assert "needs an RDMA device" in roce.host.run(example, env=env, check=False).stderr


def test_the_demonstration_runs(host):
    output = host.run([ROOT / "tools" / "demo.sh", built("verbcast")]).stdout
    assert output.count("hello, everyone") == 3 and "is free again" in output


def test_an_installed_tree_runs_and_builds_programs_wherever_it_is_moved(host, tmp_path):
    subprocess.run(["cmake", "--install", ROOT / "build" / "release", "--prefix",
                    tmp_path / "first"], check=True, capture_output=True)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    installed = prefix / "bin" / "verbcast"
    assert str(prefix) in host.run(["env", "-i", "ldd", installed]).stdout
    echoed = host.run(["env", "-i", installed, "join", "any", "--count", "1"], input="x")
    assert echoed.stdout == "x\n"
    for compiler, source in ((["c++", "-std=c++20"], "hello.cpp"), (["cc"], "event_loop.c")):
        host.run([*compiler, "-Wall", "-Wextra", "-Werror", ROOT / "examples" / source,
                  f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib",
                  "-lverbcast", "-o", tmp_path / "program"])
        assert "hello" in host.run([tmp_path / "program"]).stdout


def test_the_library_exports_its_api_and_nothing_else():
    library = ROOT / "build/release/lib/libverbcast.so"
    listing = subprocess.run(["nm", "-DC", "--defined-only", library],
                             check=True, capture_output=True, text=True).stdout
    symbols = {line.split(maxsplit=2)[2].split("@")[0] for line in listing.splitlines()}
    headers = "".join(path.read_text() for path in (ROOT / "include/verbcast").glob("*.h"))
    declared = set(re.findall(r"VERBCAST_API [^(]*?(verbcast_\w+)\(", headers))
    assert {symbol for symbol in symbols if symbol.startswith("verbcast_")} == declared
    rest = symbols - declared - {"VERBCAST_0.1"}
    assert [each for each in rest if not re.match(r"([a-z ]+ for )?verbcast::", each)] == []
    assert [each for each in rest if re.match("verbcast::detail::(?!Lease)", each)] == []
