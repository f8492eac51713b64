"""The estimates and the predictions of a finished run, as the terminal shows them."""

from collections.abc import Mapping
from typing import Any

MAX_LINES = 20  # of each table


def result_lines(summary: Mapping[str, Any]) -> list[str]:
    """From its summary.json."""
    single = summary.get("parameters", {}) | summary.get("implied", {})
    predictions = [
        (name, each)
        for name, entry in summary.get("predictions", {}).items()
        for each in filter(None, [entry, entry.get("mass")])
    ]
    tables = {
        "Estimates, with 95 % intervals:": [
            (name, entry["median"], *entry["interval_95"], entry["unit"])
            for name, entry in single.items()
            if "median" in entry
        ],
        "Predictions, with 90 % intervals:": [
            (name, entry["p50"], entry["p5"], entry["p95"], entry["unit"])
            for name, entry in predictions
            if "p5" in entry
        ],
        "Predictions:": [
            (name, entry["p50"], None, None, entry["unit"])
            for name, entry in predictions
            if "p50" in entry and "p5" not in entry
        ],
    }
    lines = []
    for title, rows in tables.items():
        lines += [title] * bool(rows)
        for name, centre, low, high, unit in rows[:MAX_LINES]:
            shown = name if name.isprintable() else ascii(name)
            interval = "" if low is None else f"  [{low:.4g}, {high:.4g}]"
            lines.append(f"  {shown:<22} {centre:>10.4g}{interval} {unit}".rstrip())
        lines += [f"  and {len(rows) - MAX_LINES} more, in summary.json"] * (len(rows) > MAX_LINES)
    return lines
