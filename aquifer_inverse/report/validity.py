"""Signs that a run has outgrown its model, and its water budget."""

from typing import Any

import numpy as np

from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.linearity import heads_on_map, is_far
from aquifer_inverse.model.sensors import Sensors
from geobayes.arrays import Array
from geobayes.fem.forms import is_affine
from geobayes.report.output import RunOutput

NOTICEABLE = 0.01  # as a share of the largest drawdown at a sensor
LINEAR_WATER_TABLE = 0.1  # the share of the thickness by which a linear one may move
PAST_A_LIMIT = 0.05  # likewise, by which a head may pass a top or a bottom


def add_validity_checks(
    output: RunOutput,
    model: AquiferModel,
    parameters: Array,
    history: History,
    sensors: Sensors,
    *,
    reads_heads: bool,
) -> None:
    """`model` reads the survey's rows. `sensors` has the predictions too."""
    aquifer, site, heads = model.aquifer, model.aquifer.site, history.heads
    read = model.observation.sites[
        np.unique(model.observation.site_of_datum[model.sensors.river < 0])
    ]
    at_sensors = (heads.reshape(-1, heads.shape[-1]) @ read.T).reshape(*heads.shape[:2], -1)
    peak = _largest(at_sensors[:, 1:])
    drift = at_sensors[:, :1] - at_sensors[0, 0]

    named = np.concatenate([[], *(site.elements.edge_keys(b.edges) for b in site.boundaries)])
    rim = site.elements.mesh.boundary
    unnamed = np.unique(rim[~np.isin(site.elements.edge_keys(rim), named)])
    on_rim = aquifer.stack.on_map((0, len(site.layer_names)))[unnamed]
    at_edge = _largest(heads[:, 1:].reshape(-1, heads.shape[-1]) @ on_rim.T)
    output.summary |= {
        "drift": _largest(drift),
        "unnamed_edge_drawdown": at_edge,
        "largest_head_change": _largest(drift + at_sensors[:, 1:]),
    }

    is_scheduled = any(not np.isscalar(b.value) for b in site.boundaries)
    if _largest(drift) > max(NOTICEABLE * peak, 1e-3) and not (
        site.weather and aquifer.starts_balanced
    ):
        advice = (
            "An initial head that is out of balance with the boundaries and the recharge biases "
            'the conductivity: use initial_head = "steady", or read drawdown.'
        )
        output.say(
            "bad" if reads_heads and not (is_scheduled or site.weather) else "note",
            f"Without pumping, heads at the sensors drift by up to {_largest(drift):.3g} m. "
            + "The boundaries' schedules cause some or all of that. " * is_scheduled
            + "The weather causes some or all of that. " * bool(site.weather)
            + (
                advice * (not aquifer.starts_balanced)
                if reads_heads
                else "It is no part of drawdown."
            ),
        )
    if at_edge > NOTICEABLE * peak > 0:
        output.say(
            "note",
            f"Drawdown reaches an unnamed edge, by up to {at_edge:.3g} m, and that edge lets no "
            "water through. If the aquifer goes on there, enlarge the domain or give the edge a "
            "boundary.",
        )
    has_bottom = site.strata.has_elevations or "specific_yield" in aquifer.known[0]
    if has_bottom and "dry_wells" not in output.summary:
        _check_water_table(output, model, parameters, history, sensors)
    _add_budget(output, history, "m3/d" if site.steady else "m3")


def _check_water_table(
    output: RunOutput, model: AquiferModel, parameters: Array, history: History, sensors: Sensors
) -> None:
    """Away from wells, and out to the last prediction."""
    aquifer, site = model.aquifer, model.aquifer.site
    strata, cells, end = site.strata, site.elements.mesh.cells, sensors.time.max()
    heads = heads_on_map(aquifer, history.heads)
    if end > history.times[-1] and not site.steady:
        times = np.linspace(history.times[-1], end, 5)
        later = heads_on_map(aquifer, model.history(parameters, np.union1d(0.0, times))[0])
        heads = np.concatenate([heads, later], axis=1)
    (chosen,) = np.nonzero(is_far(site, sensors, 1.0)[cells].all(axis=1))
    if len(chosen) == 0:
        return
    first, lowest, highest = (
        each[:, cells[chosen]].mean(axis=-1)
        for each in (heads[:, 0, 0], heads.min(axis=(1, 2)), heads.max(axis=(1, 2)))
    )
    thickness, top = aquifer.in_cells("thickness", parameters)[chosen], strata.top[0, chosen]

    def where(worst: Array) -> str:
        x, y = site.elements.mesh.points[cells[chosen[worst.argmax()]]].mean(axis=0)
        return f"at ({x:.8g}, {y:.8g})"

    moved = np.abs(np.minimum([lowest[0], highest[0]], top) - np.minimum(first[0], top)).max(axis=0)
    # With no gradient, the thickness does not matter.
    is_felt = np.ptp(heads[0], axis=-1).max() > LINEAR_WATER_TABLE * moved.max()
    is_fixed = is_affine(aquifer.terms["conduction"], aquifer.head)
    if is_fixed and is_felt and (moved > LINEAR_WATER_TABLE * thickness).any():
        output.say(
            "bad",
            f"The water table moves by up to {moved.max():.3g} m, over a tenth of the thickness, "
            'which outgrows the linearised water table. Remove water_table = "linear".',
        )
    above = (highest[0] - top) / thickness
    if (
        "specific_storage" not in aquifer.known[0]
        and not site.steady
        and above.max() > PAST_A_LIMIT
    ):
        output.say(
            "bad",
            f"The head is above the top {where(above)}, where the aquifer is confined, and its "
            "specific yield stores no water. Give it a specific_storage too, or raise its top.",
        )
    last = len(strata.names) - 1 if strata.has_elevations else 0
    bottom = strata.bottom[last, chosen] if strata.has_elevations else first[0] - thickness
    below = (np.minimum(bottom, first[last]) - lowest[last]) / strata.thickness[last, chosen]
    below *= first[last] > bottom
    if np.nanmax(below, initial=0.0) > PAST_A_LIMIT:
        output.say(
            "bad",
            f"The aquifer runs dry {where(below)}, and more water is taken "
            "than it holds. Check its bottom or thickness, the rates and the evaporation.",
        )


def _add_budget(output: RunOutput, history: History, unit: str) -> None:
    summary: dict[str, dict[str, Any]] = {}
    tests = list(history.budgets)
    for test, inflows in history.budgets.items():
        turnover = sum(map(abs, inflows.values())) / 2
        error = sum(inflows.values()) / turnover if turnover > 1e-6 else 0.0
        summary[test or "run"] = {"unit": unit, "inflows": inflows, "relative_error": error}
    output.summary["water_budget"] = summary
    lines = dict.fromkeys(name for inflows in history.budgets.values() for name in inflows)
    output.figures["Water budget"] = [
        [f"Inflow, {unit}", *(f"test {test}" if test else "" for test in tests)],
        *(
            [name, *(f"{history.budgets[test].get(name, 0):.5g}" for test in tests)]
            for name in lines
        ),
        ["error", *(f"{100 * entry['relative_error']:.2g} %" for entry in summary.values())],
    ]


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))
