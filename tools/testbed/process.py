"""Running commands and waiting for conditions."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]
Argv = Sequence[StrPath]


class CommandError(subprocess.CalledProcessError):
    """A failed command, whose message includes what it printed."""

    def __str__(self) -> str:
        return super().__str__() + _transcript(self.stdout, self.stderr)


class CommandTimeout(subprocess.TimeoutExpired):
    """An overdue command, whose message includes what it printed."""

    def __str__(self) -> str:
        return super().__str__() + _transcript(self.stdout, self.stderr)


def _transcript(stdout: str | bytes | None, stderr: str | bytes | None) -> str:
    def text(output: str | bytes | None) -> str:
        return output.decode(errors="replace") if isinstance(output, bytes) else output or ""

    return f"\n--- stdout\n{text(stdout)}\n--- stderr\n{text(stderr)}"


def environment() -> dict[str, str]:
    """Our own environment, plus the folders of tools that an ordinary user's PATH lacks."""
    return {**os.environ, "PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"}


def with_variables(argv: Argv, env: Mapping[str, str] | None) -> Argv:
    """Sets variables for the command alone: LD_PRELOAD must not reach the tools that launch it."""
    return ["env", *(f"{name}={value}" for name, value in env.items()), *argv] if env else argv


def script(name: str) -> list[str]:
    """The argv of one of this package's stand-alone scripts."""
    return [sys.executable, "-I", "-S", str(Path(__file__).resolve().with_name(name))]


def run(argv: Argv, input: str | None = None, timeout: float | None = 60, check: bool = True,
        **kwargs: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, in text mode, and collects its output."""
    try:
        result = subprocess.run(argv, input=input or "", timeout=timeout, env=environment(),
                                capture_output=True, text=True, **kwargs)
    except subprocess.TimeoutExpired as late:
        raise CommandTimeout(argv, late.timeout, late.stdout, late.stderr) from None
    if check and result.returncode != 0:
        raise CommandError(result.returncode, argv, result.stdout, result.stderr)
    return result


def start_service(argv: Argv, **kwargs: Any) -> subprocess.Popen[str]:
    """Starts a command that prints "ready" and serves until it reads a line or end of file."""
    # In a session of its own it outlives a signal to our process group, and so can clean up.
    service = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                               stderr=subprocess.PIPE, text=True, env=environment(),
                               start_new_session=True, **kwargs)
    assert service.stdout
    greeting = service.stdout.readline()
    if greeting != "ready\n":
        stdout, stderr = service.communicate(timeout=10)
        raise CommandError(service.returncode, argv, greeting + stdout, stderr)
    return service


def stop_service(service: subprocess.Popen[str]) -> None:
    """Asks a service to finish, waits for it, and raises if it failed."""
    stdout, stderr = service.communicate("\n", timeout=60)
    if service.returncode != 0:
        raise CommandError(service.returncode, service.args, stdout, stderr)


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    """Polls until the condition holds, or raises TimeoutError."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.01)
