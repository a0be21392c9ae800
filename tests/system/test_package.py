"""The .deb, unpacked somewhere else, and the ways in which other projects take the library in."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from manual import usage
from programs import PATIENCE, ROOT, VERBCAST
from testbed.process import run

EXAMPLES = ROOT / "examples"
CONSUMER = ROOT / "tests/system/consumer"


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run(["cpack", "--config", ROOT / "build/release/CPackConfig.cmake", "-B", folder], timeout=300,
        umask=0o077)
    package, = folder.glob("verbcast_*.deb")
    return package


@pytest.fixture(scope="module")
def prefix(deb):
    run(["dpkg-deb", "--extract", deb, deb.parent / "elsewhere"])
    return deb.parent / "elsewhere/usr"


def packages_in(deb, field):
    return set(re.findall(r"(?:^|, )([\w.+-]+)", run(["dpkg-deb", "--field", deb, field]).stdout))


def assert_runs(host, program, static):
    assert "hello" in host.run([program]).stdout
    assert ("libverbcast" in run(["readelf", "--dynamic", program]).stdout) != static


def configure(build, **variables):
    return run(["cmake", "-S", CONSUMER, "-B", build, "-G", "Ninja", f"-DEXAMPLES={EXAMPLES}",
                *(f"-D{name}={value}" for name, value in variables.items())], timeout=300)


def build_and_run(host, build, sources, libraries):
    run(["cmake", "--build", build, "--parallel", str(os.cpu_count())], timeout=800)
    for source in sources:
        for library in libraries:
            assert_runs(host, build / f"{source}_{library}", library == "static")


def absent(*packages):
    return {f"CMAKE_DISABLE_FIND_PACKAGE_{package}": "ON" for package in packages}


def test_the_package_depends_on_what_it_links_and_on_neither_mpi_nor_rdma_core(deb):
    assert packages_in(deb, "Depends") == {
        "libc6", "libfmt9", "libgcc-s1", "libisal2", "libmnl0", "libssl3", "libstdc++6",
        "libxxhash0"}
    assert packages_in(deb, "Recommends") == set()
    assert packages_in(deb, "Suggests") >= {"librdmacm1"}
    assert "ldconfig" in run(["dpkg-deb", "--info", deb, "triggers"]).stdout


def test_all_in_the_package_is_roots_and_readable_by_everyone(deb):
    listing = run(["dpkg-deb", "--contents", deb]).stdout.splitlines()
    assert [line for line in listing if not re.match(
        r"(drwxr-xr-x|-rw-r--r--|-rwxr-xr-x|lrwxrwxrwx) root/root .* \./usr/", line)] == []


def test_the_unpacked_command_runs_and_finds_its_libraries(host, prefix):
    command = ["env", "-i", prefix / "bin/verbcast"]
    assert host.run([*command, "join", "any", "--count", "1"], input="x").stdout == "x\n"
    preloaded = host.run([*command, "mpi", "--mpi", "mpich", "--", "printenv", "LD_PRELOAD"]).stdout
    assert preloaded == f"{prefix}/lib/libverbcast-mpi.so\n"
    for name in ("openmpi", "mpich"):
        assert (prefix / f"lib/libverbcast-{name}.so").samefile(preloaded.strip())


def test_cmake_builds_c_and_cxx_against_both_libraries(host, prefix, tmp_path):
    # An older standard, which the target must raise.
    configure(tmp_path, CMAKE_PREFIX_PATH=prefix, COMPONENTS="static", WITH_CXX="ON",
              CMAKE_CXX_STANDARD=14)
    build_and_run(host, tmp_path, ["event_loop", "hello"], ["verbcast", "static"])


def test_only_the_static_library_needs_other_development_files(host, prefix, tmp_path):
    configure(tmp_path, CMAKE_PREFIX_PATH=prefix, **absent("fmt", "PkgConfig"))
    build_and_run(host, tmp_path, ["event_loop"], ["verbcast"])
    with pytest.raises(subprocess.CalledProcessError, match="'static' is not available"):
        configure(tmp_path, COMPONENTS="static")


@pytest.mark.parametrize("compiler, source", [("cc", "event_loop.c"),
                                              ("c++ -std=c++20", "hello.cpp")])
def test_pkg_config_builds_against_both_libraries(host, prefix, tmp_path, compiler, source):
    def flags(*options):
        return shlex.split(run(["env", f"PKG_CONFIG_LIBDIR={prefix}/lib/pkgconfig", "pkg-config",
                                *options, "verbcast"]).stdout)

    def build(*words):
        run([*compiler.split(), *words], cwd=tmp_path)

    build("-Wall", "-Wextra", "-Werror", *flags("--cflags"), "-c", EXAMPLES / source, "-omain.o")
    build("main.o", *flags("--libs"), f"-Wl,-rpath,{prefix}/lib", "-o", "shared")
    # All of the archive, so that a dependency of any part of it is missed.
    build("main.o", "-Wl,--whole-archive", "-l:libverbcast.a", "-Wl,--no-whole-archive,--as-needed",
          *flags("--static", "--libs"), "-o", "static")
    assert_runs(host, tmp_path / "shared", static=False)
    assert_runs(host, tmp_path / "static", static=True)


def test_fetch_content_gives_the_library_and_nothing_else(host, tmp_path):
    # A repository of the files as they are now, which need not have been committed.
    origin, build = tmp_path / "origin", tmp_path / "build"
    shutil.copytree(ROOT, origin, ignore=shutil.ignore_patterns(".*", "build"))
    git = ["env", "GIT_CONFIG_GLOBAL=/dev/null", "git", "-c", "user.name=test", "-c", "user.email="]
    for step in ("init --initial-branch main", "add .", "commit --message all"):
        run([*git, *step.split()], cwd=origin)

    objects = ROOT / "build/release/src/CMakeFiles/verbcast_objects.dir"
    configure(build, REPOSITORY=origin.as_uri(), COMPONENTS="static", WITH_CXX="ON",
              CMAKE_CXX_COMPILER_LAUNCHER=f"{CONSUMER}/reuse_objects.sh;{objects}",
              **absent("CLI11", "GTest", "rapidcheck"))
    build_and_run(host, build, ["event_loop", "hello"], ["verbcast", "static"])
    made = build / "_deps/verbcast-build"
    assert {path.name.split(".")[0] for path in made.glob("lib/*")} == {"libverbcast"}
    assert [*made.glob("bin/*"), *build.rglob("CPackConfig.cmake")] == []


def commands_and_their_help(*path):
    text = run([VERBCAST, *path, "--help"]).stdout
    below = re.findall(r"^  (\w+)  ", text.partition("\nSubcommands:")[2], re.MULTILINE)
    if not below:
        yield path, text
    for name in below:
        yield from commands_and_their_help(*path, name)


def rendered(page):
    shown = run(["groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=200n"],
                gzip.decompress(page.read_bytes()).decode())
    assert shown.stderr == ""
    return shown.stdout


def test_every_command_has_a_page_with_every_option(prefix):
    overview = rendered(prefix / "share/man/man1/verbcast.1.gz")
    commands = dict(commands_and_their_help())
    assert {("recv",), ("doctor",), ("sa", "join")} <= set(commands)
    for path, help in commands.items():
        name = "-".join(["verbcast", *path])
        assert f"{name}(1)" in overview
        page = rendered(prefix / f"share/man/man1/{name}.1.gz")
        assert set(re.findall(r"--[a-z-]+", help)) == set(re.findall(r"--[a-z-]+", page))
    put = rendered(prefix / "share/man/man1/verbcast-put.1.gz")
    assert "verbcast put [OPTIONS] --receivers N FILE GROUP\n" in put
    assert re.search(r"--hop-limit N\s+How far datagrams go\.\s+Default: 1\.", put)


def test_the_example_in_the_librarys_page_runs(host, prefix, tmp_path):
    page = rendered(prefix / "share/man/man7/verbcast.7.gz")
    example = re.search(r"^EXAMPLES$(.*)^SEE ALSO", page, re.DOTALL | re.MULTILINE)[1]
    run(["cc", "-xc", "-", "-Wall", "-Werror", f"-I{prefix}/include", f"-L{prefix}/lib",
         f"-Wl,-rpath,{prefix}/lib", "-lverbcast", "-o", tmp_path / "example"], example)
    assert host.run([tmp_path / "example"]).stdout == "hello"


def test_a_command_that_cannot_run_does_not_fail_the_build(tmp_path):
    foreign = tmp_path / "foreign"
    foreign.write_bytes(b"\x7fELF for another processor")
    foreign.chmod(0o755)
    made = run([sys.executable, "-Bm", "manual", ROOT / "packaging", tmp_path / "out", foreign],
               cwd=ROOT / "tools")
    assert "warning" in made.stderr and not (tmp_path / "out").exists()


def test_help_is_read_however_wide_its_left_column_is(tmp_path):
    (tmp_path / "help").write_text("""Does it
Options:
  --just-fits-the-column NAME One space before
  --prometheus Excludes: --json
                              On the next line
""")
    options = usage.read(["sh", "-c", f"cat {tmp_path}/help"]).options
    assert [(each.names, each.value, each.help, each.excludes) for each in options] == [
        (("--just-fits-the-column",), "NAME", "One space before", []),
        (("--prometheus",), "", "On the next line", ["--json"])]


# What is typed before the tab key, and the last argument afterwards.
COMPLETIONS = {
    "doc": "doctor", "sa pr": "prune", "bench send --bat": "--batch", "recv --fabric v": "verbs",
    "recv --fabric=u": "--fabric=udp", "recv -i et": "eth0", "recv -i loc": "local",
    "sa join --state non": "non-member", "recv --count 3 239.1.2.3 any:": "any:sa",
    "put pay": "payload.raw", "get any -o pay": "payload.raw", "recv pay": "pay",
    "copy pay": "payload.raw", "doctor --hostfile pay": "payload.raw",
    "interfaces --fab": "--fab", "mpi -- printen": "printenv", "recv -i x": "x$(>made)"}


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_a_shell_completes_commands_options_and_values(host, prefix, tmp_path, shell):
    host.run(["ip", "link", "add", "x$(>made)", "type", "bridge"])
    (tmp_path / "payload.raw").touch()
    env = {"HOME": tmp_path, "TERM": "dumb", "XDG_DATA_DIRS": prefix / "share"}
    if shell == "fish":
        # It loads the completion only of a command that exists.
        script = f"set PATH {prefix}/bin $PATH\n" + "".join(
            f"echo (complete -C 'verbcast {typed}' | cut -f 1)\n" for typed in COMPLETIONS)
        offers = host.run(["fish", "-c", script], env=env, cwd=tmp_path).stdout.splitlines()
        words = [offer or typed.split()[-1] for offer, typed in zip(offers, COMPLETIONS)]
    else:
        start, setup = {
            "bash": ("bash --norc -i", f". {prefix}/share/bash-completion/completions/verbcast"),
            "zsh": ("zsh -f -i", f"fpath+={prefix}/share/zsh/vendor-completions; "
                                 "autoload compinit; compinit -u -D")}[shell]
        keys = [setup, 'verbcast() { printf "%s\\n" "${@: -1}" >>words; }',
                *(f"verbcast {typed}\t" for typed in COMPLETIONS), "exit", ""]
        host.run(["script", "-qec", start, "/dev/null"], "\n".join(keys), env, PATIENCE,
                 cwd=tmp_path)
        words = (tmp_path / "words").read_text().splitlines()
    assert dict(zip(COMPLETIONS, words)) == COMPLETIONS
    assert not (tmp_path / "made").exists()
