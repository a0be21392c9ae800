"""Interleaved runs, and tables that hold their medians against targets."""

import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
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
        figure = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
        if target is None:
            return figure
        return f"{figure} ({relation} {target:g}{'' if met else ', MISSED'})"


def plot(name: str, title: str, counts: Sequence[int], lines: Mapping[str, Sequence[float]],
         axes: str) -> None:
    """Writes an SVG file of that name into the build folder. `axes` has commands for gnuplot."""
    data = "".join("".join(f"{count} {time}\n" for count, time in zip(counts, times)) + "e\n"
                   for times in lines.values())
    curves = ", ".join(f"'-' title '{each}' with linespoints lw 2 pt 7 ps 0.6" for each in lines)
    subprocess.run(["gnuplot"], check=True, text=True, input=f"""
        set terminal svg size 640,340 background 'white' noenhanced
        set output '{BIN.parent / name}'
        set title '{title}'
        set key top left reverse Left; set grid; {axes}
        plot {curves}\n{data}""")
