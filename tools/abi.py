"""Compares the C ABI with its stored baseline, or rewrites that.

abigail reads types from debug information, which a release build lacks and which would drag in all
the C++ behind the handles. So it is given a stand-in: the C headers' functions with empty bodies,
linked with the library's own version script.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ROOT = Path(__file__).resolve().parents[1]
BASELINE = ROOT / "packaging" / "verbcast.abi"
# The headers let these grow too, although they have no `size`.
_ALLOCATED_BY_LIBRARY = {"verbcast_interface", "verbcast_rdma_port", "verbcast_group_entry",
                         "verbcast_group_table"}


def _stand_in(headers: list[Path]) -> str:
    text = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in headers), flags=re.DOTALL)
    lines = [f"#include <verbcast/{path.name}>" for path in headers]
    lines += [f"{signature} {{ __builtin_trap(); }}"
              for signature in re.findall(r"^VERBCAST_API ([^;]+);", text, re.MULTILINE)]
    # Programs have these compiled in as well, though no signature may lead to them.
    constants = re.findall(r"^#define (VERBCAST_(?!API)\w+) +\S", text, re.MULTILINE)
    lines.append(f"enum macros {{ {', '.join(f'{name}_ = {name}' for name in constants)} }};")
    lines += [f"void verbcast_abi_of_{name}(enum {name} value) {{}}"
              for name in ["macros", *re.findall(r"\benum (\w+) \{", text)]]
    return "\n".join(lines) + "\n"


def describe(tree: Path) -> str:
    """The ABI of a source tree, as abigail's XML."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "abi.c").write_text(_stand_in(sorted(tree.glob("include/verbcast/*.h"))))
        # Only pointed to, and its insides change with rdma-core.
        (folder / "opaque").write_text("[suppress_type]\nname = ibv_qp\ndrop = yes\n")
        subprocess.run(["gcc", "-g", "-shared", "-fPIC", f"-I{tree}/include", "abi.c", "-o", "abi",
                        f"-Wl,--version-script={tree}/src/verbcast.map"], cwd=folder, check=True)
        return subprocess.run(
            ["abidw", "--no-architecture", "--no-corpus-path", "--no-comp-dir-path",
             "--no-elf-needed", "--no-show-locs", "--no-parameter-names", "--type-id-style", "hash",
             "--suppressions", "opaque", "abi"],
            cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def _fields(struct: Element) -> list[tuple[str, int, Element]]:
    return [(member[0].attrib["name"], int(member.attrib["layout-offset-in-bits"]), member)
            for member in struct.findall("data-member")]


def _structs(corpus: Element) -> dict[str, Element]:
    return {each.attrib["name"]: each for each in corpus.iter("class-decl") if _fields(each)}


def _undo_growth(old: Element, new: Element) -> None:
    """Takes from both what may differ: all from `reserved` on, or else all past the old end.

    abigail can be told to overlook growth, but then overlooks other changes to that struct too.
    """
    size = int(old.attrib["size-in-bits"])
    if int(new.attrib["size-in-bits"]) < size:
        return
    new.set("size-in-bits", str(size))
    end = next((offset for name, offset, _ in _fields(old) if name == "reserved"), size)
    for struct in (old, new):
        for _, offset, member in _fields(struct):
            if offset >= end:
                struct.remove(member)


def breaks(baseline: str, current: str) -> str:
    """What would break a program that was built against the baseline. Empty if nothing."""
    old, new = ElementTree.fromstring(baseline), ElementTree.fromstring(current)
    now = _structs(new)
    for name, struct in _structs(old).items():
        if name in now and (_fields(struct)[0][0] == "size" or name in _ALLOCATED_BY_LIBRARY):
            _undo_growth(struct, now[name])
    with tempfile.TemporaryDirectory() as folder:
        for name, corpus in (("old", old), ("new", new)):
            Path(folder, name).write_text(ElementTree.tostring(corpus, encoding="unicode"))
        result = subprocess.run(
            ["abidiff", "--no-default-suppression", "--no-added-syms", "old", "new"],
            cwd=folder, stdout=subprocess.PIPE, text=True)
    tool_failed = 0b11
    if result.returncode < 0 or result.returncode & tool_failed:
        result.check_returncode()
    return result.stdout if result.returncode else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["check", "rewrite"])
    task = parser.parse_args().task
    current = describe(ROOT)
    if task == "rewrite":
        BASELINE.write_text(current)
    elif report := breaks(BASELINE.read_text(), current):
        sys.exit(f"{report}This breaks programs that were built against {BASELINE.name}.")


if __name__ == "__main__":
    main()
