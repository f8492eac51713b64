"""The estimates and the predictions of a finished run, as the terminal shows them."""

from collections.abc import Mapping, Sequence
from typing import Any

from geobayes.report.series import chance, highlights

MAX_LINES = 20  # of each table


def result_lines(summary: Mapping[str, Any]) -> list[str]:
    """From its summary.json."""
    single = summary.get("parameters", {}) | summary.get("implied", {})
    predictions = {
        n: entry for n, entry in summary.get("predictions", {}).items() if "p50" in entry
    }
    has_intervals = any("p5" in entry for entry in predictions.values())
    tables = {
        "Estimates, with 95 % intervals:": [
            (name, _figures(entry["median"], entry["interval_95"], entry["unit"]))
            for name, entry in single.items()
            if "median" in entry
        ],
        "Predictions, with 90 % intervals:" if has_intervals else "Predictions:": [
            (label, _prediction(shown))
            for name, entry in predictions.items()
            for label, shown in highlights(name, entry)
        ],
    }
    lines = []
    for title, rows in tables.items():
        lines += [title] * bool(rows)
        width = max([22, *(len(name) for name, _ in rows[:MAX_LINES] if len(name) <= 40)])
        for name, text in rows[:MAX_LINES]:
            lines.append(f"  {_printable(name):<{width}} {_printable(text)}".rstrip())
        lines += [f"  and {len(rows) - MAX_LINES} more, in summary.json"] * (len(rows) > MAX_LINES)
    return lines


def _prediction(shown: Mapping[str, Any]) -> str:
    if "failed" in shown:
        return f"no forecast: {shown['failed']}"
    interval = [shown[level] for level in ("p5", "p95") if level in shown]
    figures = _figures(shown["p50"], interval, shown["unit"])
    return "; ".join(filter(None, [figures, chance(shown)]))


def _figures(centre: float, interval: Sequence[float], unit: str) -> str:
    ends = f"  [{interval[0]:.4g}, {interval[1]:.4g}]" if interval else ""
    return f"{centre:>10.4g}{ends} {unit}"


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)
