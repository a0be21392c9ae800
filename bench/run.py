"""The benchmarks, each beside its baselines. Exits with 1 if a target is missed."""

import argparse
import sys

import collectives
import datagrams
import infiniband
import librdmacm
import operation
import streams
from report import Report


def main() -> int:
    subjects = (datagrams, streams, collectives, infiniband, operation, librdmacm)
    parts = {part.__name__: part for subject in subjects for part in subject.PARTS}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="runs behind each median")
    parser.add_argument("--only", choices=parts, action="append", help="just this part")
    options = parser.parse_args()
    report = Report()
    for name in options.only or parts:
        parts[name](report, options.runs)
    print(f"\n{report.missed} targets missed")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
