"""A copy is whole, durable and no more public than it was.

What takes devices, other users or a real disk runs in a guest, on loop devices.
"""

import mmap
import os
import subprocess

import pytest

from transfers import DATA, GROUP, MIB, OLD, assert_alone_with, fill, in_own_mounts


def copy(run, host, source, output, **options):
    getting = run(host, "get", GROUP, "-o", output, **options)
    run(host, "put", source, GROUP, "--receivers", 1).end()
    return getting.end()


def test_a_file_that_changes_its_size_is_not_delivered(run, host, source, target):
    putting = run(host, "put", source, GROUP, "--receivers", 1)
    os.truncate(source, 1000)
    getting = run(host, "get", GROUP, "-o", target)
    getting.end(1, "gave the transfer up: the source changed its size")
    putting.end(1, "changed its size")
    assert_alone_with(OLD, target)


def held_midway(run, host, source, target):
    """A transfer that has read the start of the source, and cannot read its end yet."""
    fill(source, 32 * MIB)
    reading, writing = os.pipe()
    held = run(host, "get", GROUP, "-o", "-", stdout=writing)
    os.close(writing)
    getting = run(host, "get", GROUP, "-o", target)
    putting = run(host, "put", source, GROUP, "--receivers", 2, "--deadline", 60)
    getting.await_written(target.parent)

    def let_go():
        subprocess.run(["cat"], stdin=reading, stdout=subprocess.DEVNULL, check=True)
        os.close(reading)
        held.process.wait()
    return putting, getting, let_go


@pytest.mark.parametrize("how", ["write", "write and reset the time", "mapping"])
def test_a_source_that_is_rewritten_in_place_fails_both_ends(run, host, source, target, how):
    with source.open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapping:
        mapping[0] = 1  # The page is dirty from now on, so further stores leave no trace.
        if how != "mapping":
            mapping.close()
            file.close()
        putting, getting, let_go = held_midway(run, host, source, target)
        before = source.stat()
        if how == "mapping":
            mapping[0] = 2
        else:
            with source.open("r+b") as again:
                again.write(b"\2")
        if "time" in how:
            os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
        let_go()
    putting.end(1, "verbcast: the source changed while")
    getting.end(1, "the source changed while")
    assert_alone_with(OLD, target)


def test_a_change_is_seen_on_a_file_system_that_reports_no_size(run, host, source, target):
    memory = os.memfd_create("source")
    with open(memory, "r+b", buffering=0) as file:
        file.write(DATA)
        putting = run(host, "put", f"/proc/{os.getpid()}/fd/{memory}", GROUP, "--receivers", 1)
        os.utime(memory, (0, 0))
        run(host, "get", GROUP, "-o", target).end(1, "the source changed")
    putting.end(1, "the source changed")


def test_a_source_that_is_replaced_by_another_file_arrives_as_it_was(run, host, source, target):
    putting, getting, let_go = held_midway(run, host, source, target)
    source.with_name("new").write_bytes(b"new")
    source.with_name("new").replace(source)
    let_go()
    putting.end()
    getting.end()
    assert_alone_with((32 * DATA)[:32 * MIB], target)


@pytest.mark.parametrize("name", ["/dev/fd/3", "/proc/self/fd/3", "/proc/thread-self/fd/3",
                                  "/dev/stderr", "link", "../folder/link"])
def test_any_name_for_a_descriptor_is_written_as_that_descriptor(run, host, source, target, name):
    target.with_name("link").symlink_to("/dev/fd/../fd/3")
    script = f'exec "$@" {2 if name == "/dev/stderr" else 3}>>target'
    getting = run(host, "get", GROUP, "-o", name, "--json", script=script, cwd=target.parent)
    run(host, "put", source, GROUP, "--receivers", 1).end()
    assert b'"result"' in getting.end().output
    assert target.read_bytes() == OLD + DATA


def test_a_descriptor_of_another_process_is_appended_to(run, host, source, target):
    with target.open("ab") as log:
        copy(run, host, source, f"/proc/{os.getpid()}/fd/{log.fileno()}")
    assert_alone_with(OLD + DATA, target)


@pytest.mark.parametrize("mode, umask, expected", [
    (0o700, "022", 0o700), (0o600, "022", 0o600), (0o4777, "027", 0o750), (0o444, "0", 0o444)])
def test_a_new_file_has_the_sources_mode_less_the_umask(run, host, source, mode, umask, expected):
    source.chmod(mode)
    copy(run, host, source, source.with_name("new"), script=f'umask {umask}; exec "$@"')
    assert source.with_name("new").stat().st_mode & 0o7777 == expected


def test_the_target_of_a_dangling_link_is_created(run, host, source, target):
    target.unlink()
    source.with_name("first").symlink_to("second")
    source.with_name("second").symlink_to("folder/target")
    copy(run, host, source, source.with_name("first"))
    assert source.with_name("first").is_symlink() and source.with_name("second").is_symlink()
    assert_alone_with(DATA, target)


def test_a_mount_point_is_refused_at_the_start(run, host, source, target):
    script = in_own_mounts(f'mount --bind {source} {target} && exec "$@"')
    run(host, "get", GROUP, "-o", target, "--json", script=script).end(1, "it is a mount point")


# A user who is not root, but may read the program wherever the checkout is.
AS_USER = ("setpriv --reuid 1000 --regid 1000 --groups 1001 --inh-caps +dac_read_search "
           "--ambient-caps +dac_read_search")
FROM_GUEST = (GROUP, "--fabric", "udp", "--udp-port", 5000, "--deadline", 60)


class Disk:
    """A loop device of 8 MiB in a guest, with an image in its memory."""

    def __init__(self, run, roce):
        self._run, self._host, self.guest = run, roce.host, roce.guests[0]
        self.device = self.shell("mkdir /run/disk; cd /run/disk; truncate -s 8M image; "
                                 "losetup --find --show image").strip()

    def shell(self, script):
        return self.guest.run(["sh", "-ec", script], cwd="/run").stdout

    def mount(self, prepare=":", reserve=0):
        self.shell(f"mkfs.ext4 -q -m {reserve} {self.device}; mkdir disk/fs; "
                   f"mount -o commit=600 {self.device} disk/fs; cd disk/fs; chmod 777 .; {prepare}")

    def get(self, output, *options, script='exec "$@"'):
        return self._run(self.guest, "get", *FROM_GUEST, "-o", output, *options, script=script,
                         cwd="/run/disk")

    def put(self, source):
        return self._run(self._host, "put", source, *FROM_GUEST, "--receivers", 1)

    def copy(self, source, output, **options):
        getting = self.get(output, **options)
        self.put(source).end()
        return getting.end()


@pytest.fixture
def disk(run, roce, source):
    os.truncate(source, 100_000)
    made = Disk(run, roce)
    yield made
    made.shell(f"umount -q disk/fs || :; losetup -d {made.device}; rm -r disk")


def test_access_is_kept_and_never_widens(disk, source):
    disk.mount("""
        touch acl plain foreign foreign-acl; chown 1000:1001 acl plain
        chown 1000:2000 foreign foreign-acl; chmod 600 acl foreign-acl; chmod 640 plain foreign
        setfacl -m u:7:r acl foreign-acl
        python3 -c 'import os; os.setxattr("acl", "user.origin", b"here")'
        setfacl -d -m u:8:rw,o::- .; touch reference""")

    def access(name):
        return disk.shell(f"getfacl -n disk/fs/{name} | tail -n +3").split("\n")[:-2]

    before = {name: access(name) for name in ("acl", "plain")}
    source.chmod(0o666)
    said = {name: disk.copy(source, f"fs/{name}", script=f'exec {AS_USER} "$@"').said
            for name in ("acl", "plain", "foreign", "foreign-acl", "new")}
    assert {name: access(name) for name in before} == before
    assert disk.shell("""python3 -c 'import os; print(os.getxattr("disk/fs/acl", "user.origin"))'
                      """) == "b'here'\n"
    for name in ("foreign", "foreign-acl"):
        assert access(name) == ["# group: 1000", "user::rw-", "group::---", "other::---"]
        assert "cannot keep its group" in said[name]
    assert access("new")[1:] == access("reference")[1:] and "user:8:rw-" in access("new")


def test_what_could_only_fail_at_the_end_is_refused_at_the_start(disk, source):
    disk.mount("echo old | tee file fixed; chattr +i fixed; chmod +t .; "
               f"{AS_USER} dd if=/dev/zero of=filler bs=64k || :", reserve=30)
    as_user = f'exec {AS_USER} "$@"'
    disk.get(disk.device, "--json").end(1, "the device is mounted")
    disk.get("-", "--json", script=f'exec "$@" >{disk.device}').end(1, "the device is mounted")
    disk.get("fs/fixed", "--json").end(1, "immutable")
    disk.get("fs/file", "--json", script=as_user).end(1, "sticky")
    getting = disk.get("fs/file")
    disk.put(source).end(1, "failed: No space left")
    getting.end(1, "No space left")
    assert disk.shell("cat disk/fs/file") == "old\n"


def test_a_device_that_is_too_small_is_not_written_also_from_a_device(run, disk, source):
    larger = disk.shell("yes | head -c 9M >disk/larger; losetup --find --show disk/larger").strip()
    fill(source, 9 * MIB)
    try:
        for put in (lambda: disk.put(source),
                    lambda: run(disk.guest, "put", larger, *FROM_GUEST, "--receivers", 1)):
            getting = disk.get(disk.device)
            put().end(1, "failed: the device has room for 8388608 bytes, and the file has 9437184")
            getting.end(1, "has room for")
    finally:
        disk.shell(f"losetup -d {larger}")
    disk.shell(f"cmp -n 8M {disk.device} /dev/zero")


# The image is what a power failure would leave: it has only what the guest's caches have let go.
@pytest.mark.parametrize("output", ["file", "descriptor", "device"])
def test_confirmed_means_on_the_disk(disk, source, output):
    if output == "device":
        # The last to close a device would flush it.
        script = f'exec 3<{disk.device}; "$@"; head -c 100000 image | cksum'
        getting = disk.copy(source, disk.device, script=script)
    else:
        disk.mount("touch log; sync")
        name, path = ("new", "fs/new") if output == "file" else ("log", "/dev/fd/3")
        script = ('"$@" 3>>fs/log; cp image crashed; e2fsck -fy crashed >&2; '
                  f'debugfs -R "cat {name}" crashed | cksum')
        getting = disk.copy(source, path, script=script)
    expected = subprocess.run(["cksum"], input=source.read_bytes(), capture_output=True).stdout
    assert getting.output == expected
