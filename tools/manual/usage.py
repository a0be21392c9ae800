"""Reads the tree of commands and options out of CLI11's --help."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LEFT_COLUMN = 30


class UnknownLayout(ValueError):
    """Another version of CLI11 may lay its help out otherwise."""


@dataclass(frozen=True)
class Argument:
    """An option, or an operand, whose one name has no dash."""

    names: tuple[str, ...]
    value: str  # what its value is called; empty for a flag or an operand
    help: str
    required: bool
    repeats: bool
    variable: str  # of the environment, or empty
    excludes: list[str]

    @property
    def choices(self) -> list[str]:
        """Those of a help that begins "this, that or other"."""
        listed = re.match(r"([a-z-]+(?:, [a-z-]+)*) or ([a-z-]+)(?: \[|$)", self.help)
        return [*listed[1].split(", "), listed[2]] if listed else []


@dataclass(frozen=True)
class Command:
    path: tuple[str, ...]  # ("verbcast", "sa", "join")
    summary: str
    operands: list[Argument]
    options: list[Argument]
    commands: list["Command"]

    def walk(self) -> Iterator["Command"]:
        yield self
        for command in self.commands:
            yield from command.walk()


def ask(program: Sequence[str], *words: str) -> str:
    return subprocess.run([*program, *words], check=True, capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=60).stdout


def _section(text: str, title: str) -> list[tuple[str, str]]:
    """Its rows, each in two columns. A long left one pushes the right one onto the next line."""
    found = re.search(rf"^{title}:\n((?:  .*\n)+)", text, re.MULTILINE)
    rows = []
    for first, rest in re.findall(r"^(  \S.*)\n((?:   .*\n)*)", found[1] if found else "", re.M):
        # As little as one space may part the columns.
        left, right = (first, rest) if rest else (first[:_LEFT_COLUMN], first[_LEFT_COLUMN:])
        rows.append((left.strip(), " ".join(right.split())))
    return rows


def _argument(left: str, help: str) -> Argument:
    names, *marks = left.split()
    variable = re.search(r"\(Env:(\w+)\)", left)
    value = marks[0] if marks and marks[0].isupper() and marks[0] != "REQUIRED" else ""
    return Argument(tuple(names.split(",")), value, help, "REQUIRED" in marks, "..." in marks,
                    variable[1] if variable else "", left.partition("Excludes:")[2].split())


def read(program: Sequence[str], path: tuple[str, ...] = ("verbcast",)) -> Command:
    text = ask(program, *path[1:], "--help")
    options = [_argument(*row) for row in _section(text, "Options")]
    if not options or not all(option.help for option in options):
        raise UnknownLayout(f"cannot make sense of `{' '.join(path)} --help`")
    return Command(
        path, text.splitlines()[0].rstrip("."),
        [_argument(*row) for row in _section(text, "Positionals")], options,
        [read(program, (*path, name)) for name, _ in _section(text, "Subcommands")])
