"""Finding the built programs, and talking to them while they run."""

import json
import queue
import signal
import subprocess
import threading
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 60  # seconds; only a test that fails waits it out


def built(name, preset="release"):
    return str(ROOT / "build" / preset / "bin" / name)


VERBCAST = built("verbcast")


def sanitizable(program):
    """GCC 12's sanitizers cannot cope with as much address randomisation as new kernels use."""
    return ["setarch", "-R", program]


def require_clean_pass(gtest_output):
    assert "[       OK ]" in gtest_output and "[  PASSED  ]" in gtest_output, gtest_output
    assert "SKIPPED" not in gtest_output and "DISABLED" not in gtest_output, gtest_output


def verbcast(node, *arguments, **options):
    """Runs the command to its end. Unless told otherwise, it must succeed."""
    return node.run([VERBCAST, *map(str, arguments)], **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Program:
    """A running program whose output is read as it comes."""

    def __init__(self, node, argv, env=None):
        self.process = node.popen([str(word) for word in argv], env=env, text=True,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def line(self):
        """The next line, or None at the end."""
        return self._lines.get(timeout=PATIENCE)

    def has_output(self):
        return not self._lines.empty()

    def event(self, kind):
        line = self.line()
        assert line is not None, f"it ended with {self.wait()} before a {kind} event"
        event = json.loads(line)
        assert event["event"] == kind, event
        return event

    def texts(self, count):
        return [self.event("message")["text"] for _ in range(count)]

    def type(self, text):
        self.process.stdin.write(text + "\n")
        self.process.stdin.flush()

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()


class Programs:
    def __init__(self):
        self._all = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for program in self._all:
            program.process.terminate()
        for program in self._all:
            try:
                program.process.wait(10)
            except subprocess.TimeoutExpired:
                program.stop(signal.SIGKILL)
            program.process.stdin.close()

    def program(self, node, argv, env=None):
        self._all.append(Program(node, argv, env))
        return self._all[-1]

    def verbcast(self, node, *arguments):
        """The command on the node's network, printing JSON."""
        return self.program(node, [VERBCAST, *arguments, "--json"],
                            {"VERBCAST_INTERFACE": node.interface})

    def member(self, node, *arguments):
        """The same, once it has joined its first group. `.joined` is that event."""
        program = self.verbcast(node, *arguments)
        program.joined = program.event("joined")
        return program
