"""The examples, the demonstration, the installed tree, the ABI and the tasks of ./dev."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

import abi
from programs import ROOT, built, sanitizable
from testbed.process import run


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
    result = host.run([ROOT / "tools" / "demo.sh", built("verbcast")])
    output = result.stdout
    assert result.stderr == "" and "verbcast:" not in output and "was refused" in output
    assert output.count("hello, everyone") == 3 and "is free again" in output


def test_an_installed_tree_runs_wherever_it_is_moved(host, tmp_path):
    subprocess.run(["cmake", "--install", ROOT / "build" / "release", "--prefix",
                    tmp_path / "first"], check=True, capture_output=True)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    installed = prefix / "bin" / "verbcast"
    assert str(prefix) in host.run(["env", "-i", "ldd", installed]).stdout
    echoed = host.run(["env", "-i", installed, "join", "any", "--count", "1"], input="x")
    assert echoed.stdout == "x\n"


def test_the_library_exports_its_api_and_nothing_else():
    library = ROOT / "build/release/lib/libverbcast.so"
    listing = subprocess.run(["nm", "-DC", "--defined-only", library],
                             check=True, capture_output=True, text=True).stdout
    names = {line.split(maxsplit=2)[2] for line in listing.splitlines()}
    versioned = [name.split("@@") for name in names if not name.startswith("VERBCAST_")]
    assert [each for each in versioned if len(each) != 2] == []
    assert all(("::" in symbol) == ("CXX" in version) for symbol, version in versioned)
    symbols = {symbol for symbol, _ in versioned}
    headers = "".join(path.read_text() for path in (ROOT / "include/verbcast").glob("*.h"))
    declared = set(re.findall(r"VERBCAST_API [^(]*?(verbcast_\w+)\(", headers))
    assert {symbol for symbol in symbols if symbol.startswith("verbcast_")} == declared
    rest = symbols - declared
    assert [each for each in rest if not re.match(r"([a-z ]+ for )?verbcast::", each)] == []
    assert [each for each in rest if re.match("verbcast::detail::(?!Lease)", each)] == []


def test_the_c_abi_keeps_to_its_baseline():
    baseline = abi.BASELINE.read_text()
    assert abi.breaks(baseline, abi.describe(ROOT)) == ""
    assert "/" not in "".join(re.findall(r"='([^']*)'", baseline))


@pytest.fixture(scope="module")
def present_abi():
    return abi.describe(ROOT)


HEADER = "include/verbcast/verbcast.h"
VERSION = r"VERBCAST_API const char\* verbcast_version\(void\);"
GROW_EVENT = (HEADER, r"\} verbcast_event;", r"uint64_t later; \g<0>")


@pytest.mark.parametrize("edits, culprit", [
    pytest.param([(HEADER, VERSION, r"\g<0>\nVERBCAST_API int verbcast_later(void);")], None,
                 id="a new function"),
    pytest.param([GROW_EVENT], None, id="a sized struct grows"),
    pytest.param([(HEADER, r"\} verbcast_rdma_port;", r"uint64_t later; \g<0>")], None,
                 id="a struct of the library's grows"),
    pytest.param([(HEADER, r"(uint8_t reserved\[\d+\];)(\s+\} verbcast_join_options)",
                   r"bool later; uint64_t more; \1\2")], None, id="reserved room is used"),
    pytest.param([(HEADER, r"\s+\} verbcast_event_kind;", r", VERBCAST_EVENT_LATER = 99\g<0>")],
                 None, id="a new enumerator"),
    pytest.param([(HEADER, VERSION, "")], "verbcast_version", id="a function goes"),
    pytest.param([(HEADER, r"(verbcast_flush\([^)]*)int64_t", r"\1int32_t")], "verbcast_flush",
                 id="a parameter shrinks"),
    pytest.param([(HEADER, r"\} verbcast_datagram;", r"uint64_t later; \g<0>")],
                 "verbcast_datagram", id="an element of arrays grows"),
    pytest.param([(HEADER, r"uint64_t sent_bytes;", r"uint64_t later; \g<0>")], "sent_bytes",
                 id="a field is inserted"),
    pytest.param([GROW_EVENT, (HEADER, r"(verbcast_event_kind kind;)(.*\n)(.*status;)", r"\3\2\1")],
                 "verbcast_event", id="fields are swapped in a struct that grows"),
    pytest.param([(HEADER, r"(VERBCAST_E_CLOSED = )-\d+", r"\1-99")], "VERBCAST_E_CLOSED",
                 id="an enumerator changes"),
    pytest.param([(HEADER, r"(define VERBCAST_TEXT_SIZE )\d+", r"\g<1>9999")], "VERBCAST_TEXT_SIZE",
                 id="a constant changes"),
    pytest.param([("src/verbcast.map", r"VERBCAST_0\.1", "VERBCAST_9")], "verbcast_join",
                 id="the symbols' version changes")])
def test_the_abi_check_tells_breaks_from_growth(present_abi, tmp_path, edits, culprit):
    shutil.copytree(ROOT / "include", tmp_path / "include")
    (tmp_path / "src").mkdir()
    shutil.copy(ROOT / "src/verbcast.map", tmp_path / "src")
    for name, pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, (tmp_path / name).read_text(), count=1)
        assert count == 1
        (tmp_path / name).write_text(text)
    report = abi.breaks(present_abi, abi.describe(tmp_path))
    assert culprit in report if culprit else report == ""


def test_fuzzing_finds_its_targets_keeps_a_corpus_and_names_the_input_that_crashed(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, body in (("brittle", "if (size && *data == 'x') __builtin_trap();"), ("sound", "")):
        run(["clang-19", "-fsanitize=fuzzer", "-xc", "-", "-o", tmp_path / f"bin/fuzz_{name}"],
            "int LLVMFuzzerTestOneInput(const char* data, unsigned long size) {"
            f"static volatile int calls; if (size > 2) ++calls; {body} return 0; }}")
    fuzz = [ROOT / "tools/fuzz.sh", tmp_path, "1"]
    result = run(fuzz, check=False)
    assert result.returncode == 1 and result.stdout.startswith("sound: Done")
    target, crash = shlex.split(re.search("To repeat it: (.*)", result.stderr)[1])
    assert os.path.dirname(crash) == str(tmp_path / "crashes/brittle")
    assert "deadly signal" in run([*sanitizable(target), crash], check=False).stderr
    assert list((tmp_path / "corpus/sound").iterdir())

    os.remove(target)
    run(fuzz)
    (tmp_path / "bin/fuzz_sound").unlink()
    assert "no fuzz target" in run(fuzz, check=False).stderr


def test_dev_unpacks_servers_and_never_installs_them(tmp_path):
    """On a machine that has no package at all, played by stand-ins that note their arguments."""
    shutil.copy(ROOT / "dev", tmp_path)
    (tmp_path / "tools").mkdir()
    for module in ("pytest", "testbed"):
        (tmp_path / f"tools/{module}.py").touch()
    for tool in ("apt-get", "cmake", "dpkg-deb", "dpkg-query", "sudo"):
        stand_in = tmp_path / "tools" / tool
        stand_in.write_text('#!/bin/sh\nexec "$@"' if tool == "sudo" else
                            f'#!/bin/sh\necho {tool} "$@" >>{tmp_path}/calls')
        stand_in.chmod(0o755)
    run(["env", f"PATH={tmp_path}/tools:{os.environ['PATH']}", tmp_path / "dev", "test"])
    calls = (tmp_path / "calls").read_text()
    wanted = " ".join(re.findall("install -y --no-install-recommends (.*)", calls)).split()
    assert "ibsim-utils" in wanted
    for server in ("opensm", "openssh-server", "munge", "slurmctld", "slurmd"):
        assert f"download {server}\ndpkg-deb --extract {server}_" in calls and server not in wanted


LAYERS = ["base", "runtime stat", "discovery sa", "fabric", "link", "control", "endpoint",
          "envelope", "driver", "stream", "team", "transfer", "c"]


def test_each_layer_includes_only_those_below_it():
    height = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    upward = [f"{path} includes {name}" for path in (ROOT / "src").glob("*/**/*.?pp")
              for name in re.findall(r'#include "(\w+)/', path.read_text())
              if height[name] > height[path.relative_to(ROOT / "src").parts[0]]]
    assert upward == []
