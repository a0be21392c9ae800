"""Interleaved runs, and tables that hold their medians against targets."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

BIN = Path(__file__).resolve().parents[1] / "build/release/bin"


def medians(runs: int, contenders: Sequence[str], measure: Callable[[str], float]) -> list[float]:
    """Takes the contenders in turn, so that a slow spell of the machine falls on all alike."""
    rounds = [[measure(each) for each in contenders] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds)]


class Report:
    """Prints Markdown as the figures come."""

    def __init__(self) -> None:
        self.missed = 0

    def table(self, title: str, *columns: str) -> None:
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def at_least(self, value: float, target: float | None) -> str:
        return self._judge(value, "≥", target, target is None or value >= target)

    def at_most(self, value: float, target: float | None) -> str:
        return self._judge(value, "≤", target, target is None or value <= target)

    def _judge(self, value: float, relation: str, target: float | None, met: bool) -> str:
        self.missed += not met
        if target is None:
            return f"{value:.3g}"
        return f"{value:.3g} ({relation} {target:g}{'' if met else ', MISSED'})"
