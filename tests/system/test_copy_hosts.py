"""Which hosts copy takes, and how it starts them. No host is real here."""

import pytest

from copies import LOCAL_SHELL, contents, reasons, script
from programs import VERBCAST
from testbed import Cluster


@pytest.fixture(scope="module")
def host():
    with Cluster() as cluster:
        yield cluster.add_host()


@pytest.fixture
def copy(host, tmp_path):
    """Runs copy with a shell script for --rsh."""
    (tmp_path / "file").write_text("content")

    def run(*options, rsh="exit 9", under=(), env=None):
        return host.run([*under, VERBCAST, "copy", "file", "copy", "--json", "--rsh",
                         script(tmp_path / "rsh", rsh), *options],
                        env=env, cwd=tmp_path, check=False)
    return run


def hosts_called(copy, *options, **settings):
    ran = copy("--parallel", "1", *options, rsh='echo "called $1" >&2; exit 9', **settings)
    assert ran.returncode == 1, ran.stderr
    called = reasons(ran.stdout)
    assert called == {name: f"called {name}" for name in called}
    return " ".join(called)


@pytest.mark.parametrize("given, meant", [
    ("gpu[08-11],login2", "gpu08 gpu09 gpu10 gpu11 login2"),
    ("n[9-10,3], r[1-2]n[01,5]-ib,", "n9 n10 n3 r1n01-ib r1n5-ib r2n01-ib r2n5-ib"),
    ("a b\nA,me@a,n[1-2],n[2-3]", "a b me@a n1 n2 n3"),
    ("10.0.0.[1-2]:4,fd00::1,[fd00::2]:4,me@[fd00::3],fd00::[4-5],fe80::1%eth0",
     "10.0.0.1 10.0.0.2 fd00::1 fd00::2 me@fd00::3 fd00::4 fd00::5 fe80::1%eth0")])
def test_a_list_has_commas_and_slurms_brackets(copy, given, meant):
    assert hosts_called(copy, "--hosts", given) == meant


def test_a_host_file_is_read_as_people_write_it(copy, tmp_path):
    (tmp_path / "hosts").write_bytes(
        "\ufeffa slots=4 max_slots = 8\r\n\r\n# b is away, café\r\n  c:4\t# rack 2\r\nme@d\na\n"
        "e[1-2], f g\rh 16 all.q@h UNDEFINED\ni user=you\nfd00::1 slots=2".encode())
    assert hosts_called(copy, "--hosts", "x", "--hosts", "a", "--hostfile", "hosts") == (
        "x a c me@d e1 e2 f g h you@i fd00::1")


def test_with_neither_the_hosts_are_those_of_the_slurm_job(copy):
    job = {"SLURM_JOB_NODELIST": "n[01-02]"}
    assert hosts_called(copy, env=job) == "n01 n02"
    for ran, words in ((copy(), "give --hosts"), (copy("--hosts", "", env=job), "names no host")):
        assert ran.returncode == 2 and words in ran.stderr


@pytest.mark.parametrize("given, words", [
    ("n[1-999999999]", "limit of 4096 hosts"), ("n[0-18446744073709551615]", "limit of 4096"),
    ("n[1-999][1-999][1-999]", "limit of 4096"), ("a[1-4000],b[1-97]", "limit of 4096"),
    ("n[3-1]", "rising ranges"), ("n[a-c]", "rising ranges"), ("n[]", "nothing in"),
    ("n[1-3", "not closed"), ("n" * 129, "longer than 128"),
    *((name, "is not a host") for name in (
        "a,-oProxyCommand=x", "me@-x", "-l@x", "a;b", "$(x)", "`x`", "a'b", "@a", "a:b", "a]"))])
def test_a_list_that_is_wrong_is_refused_before_any_login(copy, tmp_path, given, words):
    ran = copy(f"--hosts={given}", rsh="touch called")
    assert ran.returncode == 2 and words in ran.stderr and not (tmp_path / "called").exists()


@pytest.mark.parametrize("text, words", [
    (b"a\r\n\r\nb|c\r\n", "hosts, line 3: 'b|c' is not a host"), (b"# none\n", "names no host"),
    (b"a port=2222", "line 1: a port belongs in"), ("a\n".encode("utf-16"), "UTF-16"),
    (None, "cannot read hosts: No such file")])
def test_a_host_file_that_is_wrong_is_named_with_its_line(copy, tmp_path, text, words):
    if text:
        (tmp_path / "hosts").write_bytes(text)
    ran = copy("--hostfile", "hosts")
    assert ran.returncode == 2 and words in ran.stderr


def test_only_so_many_logins_are_under_way_at_a_time(copy, tmp_path):
    # Each login stays until three have begun, so fewer at a time would not do.
    (tmp_path / "logins").mkdir()
    ran = copy("--hosts", "n[1-6]", "--parallel", "3", rsh="""touch "logins/$1"
        until test "$(ls logins | wc -l)" -ge 3; do sleep 0.01; done
        echo "$(ls logins | wc -l) $(ls | grep -c ended)" >&2; touch "ended-$1"; exit 9""")
    counts = [tuple(map(int, each.split())) for each in reasons(ran.stdout).values()]
    assert len(counts) == 6 and all(begun - ended <= 3 for begun, ended in counts)


def test_logins_that_hang_make_way_for_the_rest(copy):
    ran = copy("--hosts", "stuck[1-2],alive", "--parallel", "2", "--deadline", "30", rsh=f"""
        test "$1" = alive && {LOCAL_SHELL}
        until test -e copy; do sleep 0.05; done; echo alive has it >&2""")
    assert reasons(ran.stdout) == {"stuck1": "alive has it", "stuck2": "alive has it"}


def test_a_host_that_hangs_before_or_after_its_answer_is_given_up(copy, tmp_path):
    ran = copy("--hosts", "before,after", "--deadline", "0.3", rsh="""
        test "$1" = before && echo waiting >&2 && exec sleep 100
        sleep 100 | sh -c "$2" """)
    assert reasons(ran.stdout) == {"before": f"{tmp_path}/rsh got no answer in 3 s: waiting",
                                   "after": "it has answered, but then neither came nor said why"}


def test_many_hosts_that_fail_alike_are_named_in_few_lines(host):
    ran = host.run([VERBCAST, "copy", __file__, "x", "--hosts", "n[01-99]", "--rsh", "false",
                    "--parallel", "1"], check=False)
    assert ran.stderr.count("\n") == 12 and "n[11-99] failed: false exited with 1" in ran.stderr


def test_the_limit_on_descriptors_is_raised_or_named(copy):
    ran = copy("--hosts", "n[1-100]", "--parallel", "100", under=["prlimit", "--nofile=64:1024"])
    assert [each for each in reasons(ran.stdout).values() if "exited with 9" not in each] == []
    ran = copy("--hosts", "n[1-1000]", under=["prlimit", "--nofile=1024:1024"])
    assert ran.returncode == 1 and "raise `ulimit -Hn`" in ran.stderr


@pytest.mark.parametrize("rsh, words", [
    ("echo This account is not available.; exit 1", "This account is not available."),
    ("kill -KILL $$", "was ended by a signal (Killed) before verbcast had answered"),
    ("""echo 'verbcast-agent:{"version": "9.1"}'; cat""", "its verbcast has version 9.1"),
    ("echo 'verbcast: not expected here: agent; see --help' >&2; exit 2", "version older"),
    ("echo 'verbcast-agent:{'; cat", "other output has got into"),
    ("cat /dev/zero", "a line that does not end"),
    ("""sh -c "$2" | sed -u '2,$y/0123/1230/'""", "was changed on its way")])
def test_a_login_that_goes_wrong_is_named_with_its_cause(copy, rsh, words):
    ran = copy("--hosts", "a", "--dry-run", rsh=rsh)
    assert ran.returncode == 1 and words in reasons(ran.stdout)["a"]


def test_a_source_or_an_interface_that_is_missing_is_named(host, copy, tmp_path):
    ran = copy("--hosts", "a", "-i", "eth9")
    assert ran.returncode == 1 and "no interface has the name" in ran.stderr
    ran = host.run([VERBCAST, "copy", "absent", "x", "--hosts", "a", "--rsh", "false"], check=False)
    assert ran.returncode == 1 and "absent" in ran.stderr


def test_hosts_that_share_dest_or_whose_dest_is_source_do_no_harm(host, tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    for number in range(50):
        (tmp_path / f"tree/sub/{number}").write_bytes(bytes([number]) * 5000 * number)
    before = contents(tmp_path / "tree")
    for dest in ("shared", "tree"):
        host.run([VERBCAST, "copy", "tree", dest, "--hosts", "n[1-3]", "--delete", "--checksum",
                  "--rsh", script(tmp_path / "rsh", LOCAL_SHELL)], cwd=tmp_path)
        assert contents(tmp_path / dest) == before
