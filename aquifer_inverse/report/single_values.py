"""The summary's entries for what an aquifer infers as single values, and for T and S."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from aquifer_inverse.model.parameters import ONE_EACH, Meaning, layers_of, owners
from aquifer_inverse.model.site import Site
from aquifer_inverse.report.charts import unit_of
from geobayes import FunctionModel
from geobayes.inference.prediction import predict
from geobayes.report.estimate import Estimate

type Entry = dict[str, Any]


def single_values(estimate: Estimate, site: Site, zones: Sequence[str]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for part in estimate.law.layout.parts:
        meaning, names = Meaning.of(part.name), zones
        if meaning.quantity in ONE_EACH:
            items = site.boundaries if meaning.quantity == "conductance" else site.wells
            names = [items[number].name for number in owners(site, meaning.quantity)]
            if meaning.quantity == "conductance":  # without its kind
                names = [name.rpartition(" (")[0] for name in names]
            if len(set(names)) < len(names):
                names = [f"{name} {number}" for number, name in enumerate(names, 1)]
        elif part.size == site.elements.mesh.size:
            continue
        labels = [meaning.label] if part.size == 1 else [f"{meaning.label}[{n}]" for n in names]
        unit = unit_of(meaning.quantity)
        values = estimate.single_values(part.name, logarithmic=meaning.is_log, unit=unit)
        entries.update(zip(labels, values, strict=True))

    for layer, name in enumerate(site.layer_names):
        is_elastic = "specific_storage" in site.values_of(layer)
        storage = ["specific_storage", "thickness"] if is_elastic else ["specific_yield"]
        products = {
            "transmissivity": (["conductivity", "thickness"], "m2/d"),
            "storativity": (storage, ""),
        }
        for label, (factors, unit) in products.items():
            if entry := _product(estimate, site, layer, factors):
                entries[label + f"[{name}]" * bool(name)] = entry | {"unit": unit}
    return entries


def _product(estimate: Estimate, site: Site, layer: int, factors: list[str]) -> Entry | None:
    """Of a layer's quantities, if each is one value and some are inferred."""
    layout = estimate.law.layout
    fixed = site.values_of(layer) | {"thickness": site.strata.thickness[layer]}
    parts = [
        part
        for part in layout.parts
        if Meaning.of(part.name).quantity in factors
        and layer in layers_of(site, part.name, layout.columns)
    ]
    inferred = {Meaning.of(part.name).quantity for part in parts}
    rest = [np.ravel(fixed.get(name, np.nan)) for name in factors if name not in inferred]
    is_single = all(part.size == 1 for part in parts) and all(
        np.ptp(v) <= 1e-9 * v[0] for v in rest
    )
    if not (parts and is_single):
        return None
    scale = float(np.prod([values[0] for values in rest]))
    if len(parts) == 1:
        (entry,) = estimate.single_values(parts[0].name, logarithmic=True)
        median, *interval = (scale * value for value in (entry["median"], *entry["interval_95"]))
        return entry | {"median": median, "interval_95": interval}
    row = np.concatenate([np.full(part.size, float(part in parts)) for part in layout.parts])
    total = FunctionModel(lambda whole: [row @ whole], layout, 1, lambda _: row[None])  # type: ignore[arg-type, return-value]
    (mean,), (sd,) = predict(total, estimate.law, estimate.groups, estimate.stream.child("product"))
    median, *interval = (scale * np.exp(mean + sd * special.ndtri([0.5, 0.025, 0.975]))).tolist()
    return {"median": median, "interval_95": interval, "sd_log": float(sd)}
