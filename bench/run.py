"""The benchmarks, each beside its baselines. Exits with 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

import collectives
import crowds
import datagrams
import fast_links
import feeds
import infiniband
import jobs
import librdmacm
import operation
import python_datagrams
import relays
import simulator
import staging
import streams
import weights
from report import Report


def cpu_ticks() -> tuple[int, int]:
    """The machine's time at work, and what a hypervisor has withheld when it had work."""
    user, nice, system, _, _, irq, softirq, stolen = map(
        int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + irq + softirq, stolen


def main() -> int:
    subjects = (datagrams, streams, fast_links, feeds, simulator, crowds, relays, staging,
                collectives, jobs, infiniband, operation, librdmacm, python_datagrams, weights)
    parts = {part.__name__: part for subject in subjects for part in subject.PARTS}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="runs behind each median")
    parser.add_argument("--only", choices=parts, action="append", help="just this part")
    options = parser.parse_args()
    report = Report()
    for name in options.only or parts:
        before = cpu_ticks()
        parts[name](report, options.runs)
        worked, stolen = (now - then for now, then in zip(cpu_ticks(), before))
        if stolen > 0.05 * worked:
            print(f"\nThe hypervisor withheld {stolen / (worked + stolen):.0%} of the CPU time that"
                  f" this wanted. Measure again with --only {name}.")
    print(f"\n{report.missed} targets missed")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
