"""What the tests of folders share."""

import os
import stat
from types import SimpleNamespace

from programs import json_lines
from transfers import DATA, GROUP

CHUNK = 116 * 1024


def make(root, files):
    """Of each path, its bytes; or None for a folder."""
    root.mkdir(exist_ok=True)
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if content is None else path.write_bytes(content)
    return root


def small_files(count):
    return {f"d{number % 7}/f{number}": DATA[number:number + 900] for number in range(count)}


def snapshot(root):
    """All that a copy keeps, by path. Hard links show as the first name of their file."""
    found, first_names = {}, {}
    for folder, folders, files, fd in os.fwalk(root):
        folders.sort()
        for name in sorted(folders + files):
            path = os.path.relpath(os.path.join(folder, name), root)
            status = os.lstat(name, dir_fd=fd)
            content = None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(name, dir_fd=fd)
            elif stat.S_ISREG(status.st_mode):
                with open(os.open(name, os.O_RDONLY, dir_fd=fd), "rb") as file:
                    content = file.read()
            found[path] = (status.st_mode, status.st_mtime_ns, content,
                           first_names.setdefault(status.st_ino, path))
    return found


def transfer(run, host, source, output, put=(), get=(), status=0, words="", **options):
    """One put and one get. Gives their results, and what each said."""
    getting = run(host, "get", GROUP, "-o", output, "--json", *get, **options)
    putting = run(host, "put", source, GROUP, "--receivers", 1, "--json", *put).end(status)
    getting.end(status, words)
    *events, sent = json_lines(putting.output)
    return SimpleNamespace(sent=sent, got=json_lines(getting.output)[-1], events=events,
                           put_said=putting.said)
