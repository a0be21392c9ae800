"""A node that is an emulated machine with a Soft-RoCE device."""

import ipaddress
import os
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

from . import agent, process
from .image import Image
from .node import Node
from .process import Argv, StrPath
from .switch import Switch

_BOOT_SECONDS = 180
_DRIVER = "/sys/bus/virtio/drivers/virtio_net"


def require_taps() -> None:
    try:
        os.close(os.open("/dev/net/tun", os.O_RDWR))
    except OSError as error:
        raise RuntimeError(
            f"guests need read and write access to /dev/net/tun: {error.strerror}") from error


class Guest(Node):
    """Runs commands as root, on a read-only view of this machine's files.

    Writes to /tmp, /run and /dev/shm stay in the guest. It caches what it reads, so it may not see
    a later change to a file.
    """

    device = "rxe0"

    def __init__(self, switch: Switch, number: int, image: Image) -> None:
        """Starts the machine, which is usable after finish_boot()."""
        super().__init__(switch, "guest", number)
        self._control_tap = f"control{number}"
        self._agent_address = f"10.78.{number}.2"
        switch.ip(f"tuntap add {self.port} mode tap",
                  f"tuntap add {self._control_tap} mode tap",
                  f"address add 10.78.{number}.1/24 dev {self._control_tap}",
                  f"link set {self._control_tap} up")
        switch.attach(self.port)
        # A file without a name leaves nothing behind, however this process ends.
        self._console = tempfile.TemporaryFile()
        weakref.finalize(self, self._console.close)
        self._qemu = switch.namespaces.popen(
            switch.namespaces.command(self._qemu_argv(image)), start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=self._console, stderr=subprocess.STDOUT)

    def command(self, argv: Argv, cwd: StrPath | None = None) -> list[str]:
        return self._switch.namespaces.command([
            *process.script("proxy.py"), self._agent_address, str(agent.PORT),
            os.path.abspath(cwd or os.curdir), *argv])

    def console(self) -> str:
        """All that the guest's kernel and QEMU have printed."""
        descriptor = self._console.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def finish_boot(self) -> None:
        try:
            process.wait_until(self._agent_is_up, "the agent", _BOOT_SECONDS)
            self.bring_up()
            self.create_device()
        except (OSError, subprocess.SubprocessError) as error:
            self._qemu.kill()
            raise RuntimeError(
                f"{self.name} did not boot: {error}\n--- console\n{self.console()}") from error

    def delete_device(self) -> None:
        """Returns once every process has let go of it."""
        self.run(["rdma", "link", "delete", self.device])

    def create_device(self) -> None:
        self.run(["rdma", "link", "add", self.device, "type", "rxe", "netdev", self.interface])
        self.await_device()

    def await_device(self) -> None:
        process.wait_until(self._device_is_ready, f"{self.device}'s port and GIDs")

    def delete_interface(self) -> None:
        self._card = Path(self.run(
            ["realpath", f"/sys/class/net/{self.interface}/device"]).stdout.strip()).name
        self.run(["tee", f"{_DRIVER}/unbind"], self._card)
        process.wait_until(lambda: not self.run(["ls", "/sys/class/infiniband"]).stdout,
                           f"{self.device} to go")

    def create_interface(self) -> None:
        self.run(["tee", f"{_DRIVER}/bind"], self._card)
        self.bring_up()
        self.create_device()

    def _agent_is_up(self) -> bool:
        if self._qemu.poll() is not None:
            raise ChildProcessError(f"QEMU ended with status {self._qemu.returncode}")
        return agent.GREETING in self.console()

    def _device_is_ready(self) -> bool:
        # The table has 1,024 entries, and a new device fills the first few.
        port = self.run(["sh", "-c", "cat state gids/?"], check=False,
                        cwd=f"/sys/class/infiniband/{self.device}/ports/1").stdout
        ipv4 = ipaddress.IPv6Address(f"::ffff:{self.ipv4}")
        gids = (gid.packed.hex(":", 2) for gid in (ipv4, ipaddress.IPv6Address(self.ipv6)))
        return "ACTIVE" in port and all(gid in port for gid in gids)

    def _qemu_argv(self, image: Image) -> Argv:
        kernel_arguments = [
            "console=ttyS0 quiet panic=-1 cryptomgr.notests mitigations=off",
            # The boot-time check of the timer fails when the machine is busy.
            "no_timer_check",
            f'name={self.name} control={self._agent_address} python="{sys.executable}"',
            f'agent="{Path(agent.__file__).resolve()}"']
        # With segmentation offloads off, lose() sees single packets.
        link = f"mac={self.mac},guest_tso4=off,guest_tso6=off,guest_ufo=off"
        return [
            "qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-smp", "1",
            "-m", "512", "-nodefaults", "-no-user-config", "-no-reboot",
            "-display", "none", "-serial", "stdio",
            "-kernel", image.kernel, "-initrd", image.initramfs,
            "-append", " ".join(kernel_arguments),
            "-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,"
                       "multidevs=remap",
            "-netdev", f"tap,id=link,ifname={self.port},script=no,downscript=no",
            "-device", f"virtio-net-pci,netdev=link,romfile=,{link}",
            "-netdev", f"tap,id=control,ifname={self._control_tap},script=no,downscript=no",
            "-device", "virtio-net-pci,netdev=control,romfile="]
