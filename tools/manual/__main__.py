"""usage: python -m manual TEMPLATES OUTPUT [EMULATOR...] PROGRAM"""

import subprocess
import sys
from pathlib import Path

from . import completion, pages, usage


def render(templates: Path, program: list[str]) -> dict[str, str]:
    root = usage.read(program)
    version = usage.ask(program, "--version").split()[-1]
    leaves = [command for command in root.walk() if not command.commands]
    files = {f"man1/{pages.name_of(each)}.1": pages.page(each, version) for each in leaves}
    files["man1/verbcast.1"] = pages.overview((templates / "verbcast.1.in").read_text(), leaves,
                                              version)
    for shell, name, table in (("bash", "verbcast", completion.bash),
                               ("zsh", "_verbcast", completion.zsh),
                               ("fish", "verbcast.fish", completion.fish)):
        template = (templates / f"completion.{shell}.in").read_text()
        files[f"{shell}/{name}"] = template.replace("@TABLE@", table(root))
    return files


def main(templates: str, output: str, *program: str) -> None:
    try:
        files = render(Path(templates), list(program))
    except (OSError, subprocess.SubprocessError, usage.UnknownLayout) as error:
        # A command that was built for a newer processor, say, is no reason to fail its build.
        print(f"warning: no man pages or completion for the command: {error}", file=sys.stderr)
        return
    for name, text in files.items():
        path = Path(output) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if len(sys.argv) < 4:
    sys.exit(__doc__)
main(*sys.argv[1:])
