"""Draws a benchmark's ratios."""

import statistics
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt


def draw(ratios: dict[str, dict[str, float]], title: str, path: Path) -> None:
    """A bar for each peer and row. It starts at 1, so that a loss points the other way."""
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    # A peer may have failed on some rows. Those go by the next one's ratio.
    first = {row: ratio for by_row in reversed(ratios.values()) for row, ratio in by_row.items()}
    rows = [*sorted(first, key=first.__getitem__, reverse=True), "Geometric mean"]
    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.36 * len(rows)), layout="constrained")
    height = 0.8 / len(ratios)
    for number, (peer, by_row) in enumerate(ratios.items()):
        shown = by_row | {rows[-1]: statistics.geometric_mean(by_row.values())}
        places = [rows.index(row) - 0.4 + (number + 0.5) * height for row in shown]
        bars = axes.barh(places, [r - 1 for r in shown.values()], height, left=1, label=peer)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in shown.values()], padding=2, size=8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="The peer's time over Treadle's", ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
