"""How a prediction's entry in summary.json is shown, above all if it is a series in time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from geobayes.report.output import Chart, Columns
from geobayes.report.plots import BLUE, GREY, RED, legend, on_clock, time_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Entry = Mapping[str, Any]

FIGURES = ("p5", "p50", "p95", "sd", "probability_above")
MAX_PANELS = 6
FEW_TIMES = 30  # so few are marked on the line


def clock(times: Sequence[float], start: datetime | None) -> dict[str, Any]:
    """The `time` of an entry, in d, and its `date` if time 0 has one."""
    entry: dict[str, Any] = {"time": [float(time) for time in times]}
    if start is not None:
        moments = on_clock(np.array(times), start)
        is_daily = (moments == moments.astype("datetime64[D]")).all()
        entry["date"] = np.datetime_as_string(moments, "D" if is_daily else "s").tolist()
    return entry


def highlights(name: str, entry: Entry) -> list[tuple[str, Entry]]:
    """The few lines that stand for a prediction: a label, with single figures or with `failed`.

    Of a series they are the lowest, the highest and the last of the times that have figures.
    """
    if "time" not in entry:
        has_mass = "mass" in entry and "failed" not in entry
        return [(name, entry), *([(name, entry["mass"])] if has_mass else [])]
    times, medians = entry["time"], entry["p50"]
    given = sorted((i for i, p in enumerate(medians) if p is not None), key=times.__getitem__)
    if len(given) > 3:
        chosen = {pick(given, key=medians.__getitem__) for pick in (min, max)} | {given[-1]}
        given = [i for i in given if i in chosen]

    def label(i: int) -> str:
        return f"{name}, {entry['date'][i]}" if "date" in entry else f"{name}, day {times[i]:.6g}"

    shared = {key: entry[key] for key in ("unit", "threshold") if key in entry}
    lines: list[tuple[str, Entry]] = [
        (label(i), shared | {key: entry[key][i] for key in FIGURES if key in entry}) for i in given
    ]
    if "failed" in entry:
        lines.append((f"{name}, later" if given else name, {"failed": entry["failed"]}))
    return lines


def chance(figures: Entry) -> str:
    """In words, how one of the `highlights` stands to its threshold, if it has one."""
    if "threshold" not in figures:
        return ""
    above, limit = figures["probability_above"], f"{figures['threshold']:.4g} {figures['unit']}"
    if "p5" not in figures:  # a forward run
        return f"{'above' if above else 'not above'} {limit}"
    # Neither the draws nor a Gaussian's tails can vouch for certainty.
    share = "under 1%" if above < 0.01 else "over 99%" if above > 0.99 else f"{above:.0%}"
    return f"{share} chance above {limit}"


def table(entries: Mapping[str, Entry]) -> Columns:
    """predictions.csv: a row for each time of each series."""

    def column(key: str) -> list[Any]:
        cells: list[Any] = []
        for name, entry in entries.items():
            value = name if key == "prediction" else entry.get(key)
            cells += value if isinstance(value, list) else [value] * len(entry["time"])
        return [np.nan if cell is None else cell for cell in cells]

    keys = ("time", "date", *FIGURES, "threshold", "unit")
    present = [key for key in keys if any(key in entry for entry in entries.values())]
    return {key: column(key) for key in ("prediction", *present)}


def chart(entries: Mapping[str, Entry], start: datetime | None) -> Chart:
    shown = list(entries.items())[:MAX_PANELS]

    def draw(figure: Figure) -> None:
        for (axes,), (name, entry) in zip(
            figure.subplots(len(shown), 1, squeeze=False), shown, strict=True
        ):
            _panel(axes, entry, start)
            axes.set_title(name, loc="right", parse_math=False)

    caption = "predictions.csv has the figures"
    if len(entries) > len(shown):
        caption += f", with those of {len(entries) - len(shown)} more series"
    if "p5" in shown[0][1]:
        caption = f"The band is the 90 % interval at each time by itself. {caption}"
    failed = "".join(f" {name}: {entry['failed']}." for name, entry in shown if "failed" in entry)
    return Chart("Predictions in time", f"{caption}.{failed}", draw, 0.4 + 2.0 * len(shown))


def _panel(axes: Axes, entry: Entry, start: datetime | None) -> None:
    order = np.argsort(entry["time"])
    x = on_clock(np.take(entry["time"], order), start)
    values = {key: np.array(entry[key], float)[order] for key in FIGURES if key in entry}
    style = ".-" if len(x) <= FEW_TIMES else "-"
    axes.plot(x, values["p50"], style, color=BLUE, label="median" if "p5" in entry else "model")
    if "p5" in entry:
        axes.fill_between(
            x, values["p5"], values["p95"], color=BLUE, alpha=0.22, linewidth=0, label="90 %"
        )
    if "threshold" in entry:
        axes.axhline(entry["threshold"], color=RED, linestyle="--", linewidth=1, label="threshold")
    if "failed" in entry:
        first = np.flatnonzero(np.isfinite(values["p50"])).max(initial=0)
        axes.axvspan(x[first], x[-1], color=GREY, alpha=0.2, linewidth=0, label="no forecast")
    axes.set_ylabel(entry["unit"])
    time_axis(axes, start)
    legend(axes)
