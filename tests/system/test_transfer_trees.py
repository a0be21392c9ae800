"""A folder arrives whole, only what is missing travels, and nothing outside it is touched."""

import os
import shutil

import pytest

from programs import verbcast
from testbed import wait_until
from transfers import DATA, GROUP, MIB, OLD, assert_alone_with, fill, in_own_mounts
from trees import CHUNK, make, small_files, snapshot, transfer

# Root without its right to write everywhere.
AS_OWNER = 'exec setpriv --bounding-set -dac_override,-dac_read_search,-fowner "$@"'


@pytest.fixture
def tree(tmp_path):
    root = make(tmp_path / "tree", {
        **small_files(300), "large": 3 * DATA, "empty": b"", "hollow/folder": None, "x" * 255: b"x",
        os.fsdecode(b"\xff\n\x1b[2J *'\"\\/-rf"): b"odd", "locked/in/file": b"read-only"})
    (root / "relative").symlink_to("d0/f0")
    (root / "dangling").symlink_to(os.fsdecode(b"/no/\xfe/where"))
    (root / "to folder").symlink_to("d1")
    os.link(root / "large", root / "d3/second name")
    os.link(root / "empty", root / "also empty")
    (root / "d0/f0").chmod(0o751)
    os.utime(root / "d0/f7", ns=(0, -1_500_000_001))
    for name, mode in (("locked/in/file", 0o400), ("locked/in", 0o555), ("locked", 0o500),
                       ("hollow", 0o1777)):
        (root / name).chmod(mode)
    return root


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def test_every_kind_of_entry_arrives_and_then_only_what_has_changed(run, host, tree, copy):
    def changes(**options):
        done = transfer(run, host, tree, copy, script="umask 077; " + AS_OWNER, **options)
        assert snapshot(copy) == snapshot(tree)
        return done.got["created"], done.got["updated"], done.got["received_bytes"]

    created, _, received = changes()
    assert (created, received) == (len(snapshot(tree)) + 1, 300 * 900 + 3 * len(DATA) + 13)
    assert copy.stat().st_mode == tree.stat().st_mode
    assert changes() == changes(put=["--checksum"]) == (0, 0, 0)

    with open(tree / "large", "r+b") as large:
        large.seek(5 * CHUNK + 10)
        large.write(bytes(4096))
    assert changes() == (0, 2, CHUNK)
    with open(tree / "large", "ab") as large:
        large.write(b"more")
    assert changes() == (0, 2, (3 * len(DATA) + 4) % CHUNK)
    os.truncate(tree / "large", 2 * CHUNK)
    assert changes() == (0, 2, 0)

    os.utime(tree / "d1/f1", (5, 5))
    (tree / "d2/f2").chmod(0o600)
    (tree / "locked/in/file").write_bytes(b"new")
    (tree / "relative").unlink()
    (tree / "relative").symlink_to("elsewhere")
    assert changes() == (0, 4, 3)


def test_checksum_finds_what_size_and_time_hide(run, host, tree, copy):
    transfer(run, host, tree, copy)
    before = (copy / "d1/f1").stat()
    (copy / "d1/f1").write_bytes(bytes(900))
    os.utime(copy / "d1/f1", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert transfer(run, host, tree, copy).got["updated"] == 0
    assert transfer(run, host, tree, copy, put=["--checksum"]).got["received_bytes"] == 900
    assert snapshot(copy) == snapshot(tree)


@pytest.mark.parametrize("lone", [False, True])
def test_holes_do_not_travel_and_are_kept(run, host, tmp_path, copy, lone):
    sparse = make(tmp_path / "tree", {"sparse": b""}) / "sparse"
    places = [(3 << 30) + number * 1_000_000 for number in range(100)]
    with open(sparse, "wb") as file:
        for place in places:
            file.seek(place)
            file.write(DATA[:100])
        file.truncate(6 << 30)
    arrived = copy if lone else copy / "sparse"
    for expected in (100, 1):
        done = transfer(run, host, sparse if lone else sparse.parent, copy)
        assert 0 < done.got["received_bytes"] <= 8192 * expected and done.sent["sent_bytes"] < MIB
        assert arrived.stat().st_size == 6 << 30 and arrived.stat().st_blocks * 512 < MIB
        with open(arrived, "rb") as file, open(sparse, "r+b") as original:
            for each in (file, original):
                each.seek(places[0] - MIB)
            assert file.read(102 * MIB) == original.read(102 * MIB)
            original.seek(places[5])
            original.write(b"changed")


def test_only_delete_deletes(run, host, tree, copy):
    extras = {"extra": b"1", "d0/more/deep/file": b"2", "hollow/folder/file": b"3"}
    make(copy, {**extras, "empty/in the way": b"4", "large": None, "d1": b"a file"})
    (copy / "d0/more/deep").chmod(0o500)
    before = snapshot(copy)
    transfer(run, host, tree, copy, status=1, words="only --delete removes")
    assert snapshot(copy) == before
    (copy / "empty/in the way").unlink()
    transfer(run, host, tree, copy)
    assert [(copy / name).read_bytes() for name in extras] == list(extras.values())

    (copy / "relative").unlink()
    make(copy, {"relative/in the way": b"5"})
    done = transfer(run, host, tree, copy, get=["--delete"], script=AS_OWNER)
    assert snapshot(copy) == snapshot(tree) and done.got["deleted"] == 7


def test_links_in_the_destination_lead_nothing_outside(run, host, tree, copy, tmp_path):
    outside = make(tmp_path / "outside", {"f0": b"mine", "victim": b"mine"})
    shutil.copy2(tree / "d2/f2", outside / "same")
    (outside / "same").chmod(0o600)
    make(copy, {"d2": None})
    for name, target in (("d0", outside), ("large", outside / "victim"), ("extra", outside),
                         ("hollow", "../outside"), ("empty", outside / "new")):
        (copy / name).symlink_to(target)
    os.link(outside / "victim", copy / ("x" * 255))
    os.link(outside / "same", copy / "d2/f2")
    before = snapshot(outside)
    transfer(run, host, tree, copy, get=["--delete"])
    assert snapshot(outside) == before and snapshot(copy) == snapshot(tree)


def test_delete_enters_no_mount_and_spares_the_source(run, host, tree, tmp_path):
    outside = make(tmp_path / "outside", {"file": b"mine"})
    copy = make(tmp_path / "copy", {"m": None})
    transfer(run, host, tree, copy, get=["--delete"], status=1, words="a mount point is not",
             script=in_own_mounts(f'mount --bind {outside} {copy}/m && exec "$@"'))
    before = snapshot(tmp_path)
    transfer(run, host, tree, tmp_path, get=["--delete"], status=1, words="the source itself")
    assert snapshot(tmp_path) == before and (outside / "file").exists()


def test_a_folder_that_exists_keeps_its_own_mode_and_no_file_is_set_user_id(run, host, tree, copy):
    copy.mkdir(0o700)
    (tree / "large").chmod(0o6755)
    transfer(run, host, tree, f"{copy}/")
    assert [each.stat().st_mode & 0o7777 for each in (copy, copy / "large")] == [0o700, 0o755]


def test_a_file_and_a_folder_do_not_take_each_others_place(run, host, tree, source, target):
    for what, output, words in ((tree, target, "the source is a folder"),
                                (tree, "/dev/null", "the source is a folder"),
                                (source, target.parent, "give the name that the file is to have"),
                                (source, f"{target.parent}/new/", "give the name")):
        transfer(run, host, what, output, status=1, words=words)
    assert_alone_with(OLD, target)


def test_what_has_changed_or_cannot_be_read_is_named_and_the_rest_arrives(run, host, tree, copy):
    make(copy, {"extra": b"stays", "d1/f1": OLD})
    os.mkfifo(tree / "pipe")
    (tree / "d4/f4").chmod(0)
    putting = run(host, "put", tree, GROUP, "--receivers", 1, script=AS_OWNER)
    (tree / "d1/f1").write_bytes(b"shorter")
    (tree / "d2/f2").unlink()
    (tree / "d5/new").touch()
    run(host, "get", GROUP, "-o", copy, "--delete").end(1, "the copy is not complete")
    said = putting.end(1).said
    for words in ("/d1/f1' changed its size", "/d2/f2' changed", "/d5' changed",
                  "/d4/f4': Permission denied", "/pipe' is left out"):
        assert words in said
    ours, theirs = snapshot(tree), snapshot(copy)
    assert {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)} == {
        "extra", "pipe", "d1/f1", "d2", "d4/f4", "d5", "d5/new"}
    assert (copy / "d1/f1").read_bytes() == OLD


LAST = os.fsdecode(b"\xff\xff")  # The folder that the sender has open after its listing.


def change_entries(tree):
    make(tree, {"d0/new": b"new", "empty": b"no longer", "d1/f1": b"newer"})
    (tree / "d2/f2").chmod(0o600)
    (tree / "dangling").unlink()


def relink(tree):
    """The new entries are likely to get the old inodes."""
    (tree / "relative").unlink()
    (tree / "relative").write_bytes(b"a file now")
    (tree / "dangling").unlink()
    (tree / "dangling").symlink_to("elsewhere")


def swap(folder):
    shutil.copytree(folder.rename(folder.with_name("before")), folder, symlinks=True,
                    ignore=shutil.ignore_patterns("pipe"))
    make(folder, {"-rf": b"newer", "new": b"new"})


@pytest.mark.parametrize("change", [
    None, change_entries, relink, swap, lambda tree: swap(tree / LAST),
    lambda tree: (tree / LAST).rename(tree / "moved")],
    ids=["none", "entries", "links", "top", "folder", "renamed"])
def test_a_destination_that_is_the_source_is_not_touched(run, host, tree, copy, change):
    os.mkfifo(tree / "pipe")
    make(tree, {LAST + "/-rf": b"old"})
    changes = change is not None
    putting = run(host, "put", tree, GROUP, "--receivers", 2, "--checksum")
    if changes:
        change(tree)

    def state():
        return snapshot(tree), {path: path.lstat().st_ctime_ns for path in (tree, *tree.rglob("*"))}

    entries, times = state()
    for getting in [run(host, "get", GROUP, "-o", path, "--delete") for path in (tree, copy)]:
        getting.end(int(changes))
    putting.end(int(changes))
    assert state()[0] == entries
    assert state()[1] == times


def test_a_lone_source_that_is_replaced_is_not_overwritten_with_its_past(run, host, source):
    putting = run(host, "put", source, GROUP, "--receivers", 1)
    source.with_name("new").write_bytes(b"newer")
    source.with_name("new").replace(source)
    run(host, "get", GROUP, "-o", source).end(1, "it is the source itself")
    putting.end(1)
    assert_alone_with(b"newer", source)


def test_a_source_folder_that_was_locked_does_not_lock_the_copy(run, host, tmp_path, copy):
    tree = make(tmp_path / "tree", {"folder/file": b"x"})
    for mode, status in ((0o600, 1), (0o700, 0)):
        (tree / "folder").chmod(mode)
        getting = run(host, "get", GROUP, "-o", copy, script=AS_OWNER)
        run(host, "put", tree, GROUP, "--receivers", 1, script=AS_OWNER).end(status)
        getting.end(status)
    assert snapshot(copy) == snapshot(tree)


def test_the_folder_around_a_lone_file_is_never_unlocked(run, host, source, target):
    getting = run(host, "get", GROUP, "-o", target, script=AS_OWNER)
    target.parent.chmod(0o555)
    run(host, "put", source, GROUP, "--receivers", 1).end(1, "Permission denied")
    getting.end(1)
    assert target.parent.stat().st_mode & 0o777 == 0o555 and target.read_bytes() == OLD


def test_hosts_and_namesakes_that_share_a_folder_do_no_harm(run, cluster, tree, copy):
    sender, first, second = (cluster.add_host() for _ in range(3))
    fill(tree / "large", 8 * MIB)
    for folder in tree.glob("d?"):
        folder.chmod(0o555)
    for _ in range(2):
        make(copy, {f"extra/{number}": b"" for number in range(200)})
        gets = [run(host, "get", GROUP, "-o", copy, "--delete", script=AS_OWNER)
                for host in (first, second, second)]
        run(sender, "put", tree, GROUP, "--receivers", 3).end()
        for getting in gets:
            getting.end()
        # Which host's file a second name leads to is a race, but each has the same bytes.
        assert ({name: each[:3] for name, each in snapshot(copy).items()} ==
                {name: each[:3] for name, each in snapshot(tree).items()})
        with open(tree / "large", "r+b") as large:
            large.write(b"changed")


def test_no_file_has_its_name_before_it_is_whole(run, host, tmp_path, copy):
    tree = make(tmp_path / "tree", {"a": b"first", "b": 8 * DATA})
    getting = run(host, "get", GROUP, "-o", copy)
    putting = run(host, "put", tree, GROUP, "--receivers", 1, "--max-rate", "2M")
    wait_until(lambda: any(path.stat().st_size > CHUNK for path in copy.glob(".*")), "data")
    putting.process.terminate()
    getting.end(1)
    assert [path.name for path in copy.glob("[!.]*")] == ["a"]


def test_a_path_may_be_longer_than_the_kernel_takes_but_not_too_deep(run, host, tmp_path, copy):
    def dig(root, levels):
        fd = os.open(make(root, {}), os.O_RDONLY)
        for _ in range(levels):
            os.mkdir("d" * 20, dir_fd=fd)
            fd, above = os.open("d" * 20, os.O_RDONLY, dir_fd=fd), fd
            os.close(above)
        os.close(fd)
        return root

    transfer(run, host, dig(tmp_path / "deep", 256), copy)
    assert snapshot(copy) == snapshot(tmp_path / "deep")
    deeper = dig(tmp_path / "deeper", 257)
    result = verbcast(host, "put", deeper, GROUP, "--receivers", 1, check=False)
    assert result.returncode == 1 and "more than 256 levels deep" in result.stderr
