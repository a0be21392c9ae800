"""The guests' kernel and initramfs, made from Debian's kernel package and cached."""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import process

# The cloud flavour is smaller, but lacks Soft-RoCE and 9p.
_METAPACKAGE = "linux-image-amd64"
_MODULES = (
    "virtio_pci", "virtio_net", "9pnet_virtio", "9p", "overlay",
    "crc32_generic", "rdma_rxe", "rdma_ucm",
    "8021q", "bonding", "dummy", "sch_tbf", "nf_tables", "nft_numgen",
    "loop", "crc32c_generic", "ext4",
)
_BUSYBOX = Path("/bin/busybox")
_INIT = Path(__file__).with_name("init.sh")
_XZ_MAGIC = b"\xfd7zXZ\0"


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path


def prepare() -> Image:
    """Returns the image of Debian's current kernel, and builds what the cache lacks."""
    package, version = _current_kernel()
    kernel = _cached(f"linux-{version}-{_digest(' '.join(_MODULES).encode())}",
                     lambda folder: _fetch_kernel(package, version, folder))
    userland = _digest(_INIT.read_bytes() + _BUSYBOX.read_bytes())
    initramfs = _cached(f"{kernel.name}-initramfs-{userland}",
                        lambda folder: _pack_initramfs(kernel / "modules", folder))
    return Image(kernel / "vmlinux", initramfs / "initramfs.cpio")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    """A folder in the cache, which one process builds and which appears only when complete."""
    cache = Path(os.environ.get("VERBCAST_TESTBED_CACHE") or Path.home() / ".cache/verbcast")
    entry = cache.resolve() / name
    if entry.exists():
        return entry
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            partial = entry.with_name("partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(entry)
    return entry


def _current_kernel() -> tuple[str, str]:
    record = process.run(["apt-cache", "show", "--no-all-versions", _METAPACKAGE], check=False)
    found = re.search(r"^Depends:.*?(linux-image-\S+) \(= (\S+)\)", record.stdout, re.MULTILINE)
    if not found:
        raise RuntimeError(f"apt does not know {_METAPACKAGE}: guests need Debian's package "
                           "lists, which `apt-get update` fetches")
    return found[1], found[2]


def _fetch_kernel(package: str, version: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root = Path(scratch)
        process.run(["apt-get", "download", f"{package}={version}"], cwd=root, timeout=900)
        process.run(["dpkg-deb", "--extract", *root.glob("*.deb"), root], timeout=900)
        vmlinuz, = root.glob("boot/vmlinuz-*")
        # QEMU boots a plain vmlinux directly, which saves decompressing it under emulation.
        packed = vmlinuz.read_bytes()
        (folder / "vmlinux").write_bytes(
            lzma.LZMADecompressor().decompress(packed[packed.index(_XZ_MAGIC):]))
        _copy_modules(root, vmlinuz.name.removeprefix("vmlinuz-"), folder / "modules")


def _copy_modules(root: Path, release: str, folder: Path) -> None:
    """Copies the modules and their dependencies, named so that they sort in loading order."""
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    process.run(["depmod", "--basedir", root, release], timeout=900)
    plan = process.run(["modprobe", "--dirname", root, "--set-version", release, "--config",
                        os.devnull, "--show-depends", "--all", *_MODULES]).stdout
    folder.mkdir()
    for position, path in enumerate(dict.fromkeys(re.findall(r"^insmod (.+\.ko\S*)", plan, re.M))):
        module = Path(path)
        content = module.read_bytes()
        (folder / f"{position:03}-{module.name.removesuffix('.xz')}").write_bytes(
            lzma.decompress(content) if module.suffix == ".xz" else content)


def _pack_initramfs(modules: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root = Path(scratch)
        shutil.copytree(modules, root / "modules")
        shutil.copy(_BUSYBOX, root / "busybox")
        shutil.copy(_INIT, root / "init")
        (root / "init").chmod(0o755)
        names = "\n".join(sorted(str(path.relative_to(root)) for path in root.rglob("*")))
        process.run(["cpio", "--create", "--format=newc", "--owner=0:0",
                     "-O", folder / "initramfs.cpio"], names + "\n", cwd=root)
