"""The command line: `python3 -m testbed prepare`."""

import argparse

from . import image


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m testbed")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("prepare", help="fetch the guest kernel and build its initramfs")
    parser.parse_args()
    prepared = image.prepare()
    print(prepared.kernel, prepared.initramfs, sep="\n")


if __name__ == "__main__":
    main()
