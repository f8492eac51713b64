"""Wells, boundaries and weather, as fixed patterns in space that are switched in time.

The head is a sum of runs. Run 0 is the background, without pumping. Run 1 + i is the change that
pumping makes in test i: minus its drawdown.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.model.stack import Stack
from aquifer_inverse.model.stresses import FAR_FIELD, WELLS, Schedule, changes
from geobayes.arrays import Array, Indices, Mask
from geobayes.parallel.prolongation import selection

FOR_EVER = -np.inf
SLUG = "slug"


def weather_drive(quantity: str) -> str:
    return f"{quantity} in time"


@dataclass(frozen=True)
class Pattern:
    """From each of `times` on, `sizes` times more of it acts, in each of `runs`."""

    label: str  # its line in the water budget, or the name of its drive
    load: sparse.csr_array  # one row: the inflow at each dof
    lift: sparse.csr_array  # one row: the jump of each fixed head, or of a well's level
    times: Array
    sizes: Array
    runs: tuple[int, ...]
    is_drive: bool = False  # whether it acts through a Constant of the residual instead
    is_weather: bool = False


@dataclass(frozen=True)
class Forcing:
    patterns: list[Pattern]
    is_fixed: Mask  # by dof
    is_named: Mask  # likewise: whether a boundary gives its head
    fixed_dofs: dict[str, Mask]  # of each fixed-head boundary

    @classmethod
    def of(cls, stack: Stack, holds_far_field: bool) -> Forcing:
        site, patterns, fixed_dofs = stack.site, [], {}
        nothing = sparse.csr_array((1, stack.size))
        is_fixed, is_named = np.zeros((2, stack.size), bool)

        def on(sheets: Indices, dofs: Indices) -> Mask:
            return np.bincount(stack.dofs_in(sheets, dofs), minlength=stack.size) > 0

        def add_background(
            label: str, lift: sparse.csr_array, value: Schedule, **kind: bool
        ) -> None:
            """Its first value has held for ever."""
            times, sizes = changes(value, earliest=FOR_EVER)
            patterns.append(
                Pattern(label, nothing, lift, np.array([FOR_EVER]), sizes[:1], (0,), **kind)
            )
            patterns.append(Pattern(label, nothing, lift, times[1:], sizes[1:], (0,), **kind))

        for boundary in site.boundaries:
            if not boundary.is_fixed:
                add_background(boundary.name, nothing, boundary.value, is_drive=True)
            if boundary.kind != "head":
                continue
            # Where two heads meet, the first one named holds. One that is gauged jumps too, so that
            # the flow through its thin bed is no small difference of large numbers.
            sheets = stack.sheets_of(site.layers_of(boundary))
            own = on(sheets, site.elements.dofs_on(boundary.edges)) & ~is_named
            is_named |= own
            if boundary.is_fixed:
                fixed_dofs[boundary.name], is_fixed = own, is_fixed | own
            profile = 1.0 if boundary.profile is None else boundary.profile
            lift = sparse.csr_array([stack.ties @ (own * np.resize(profile, stack.size))])
            add_background(boundary.name, lift, boundary.value)
        for name, schedule in site.weather.items():
            add_background(weather_drive(name), nothing, schedule, is_drive=True, is_weather=True)
        if len(site.far_edges) and holds_far_field:
            rim = (
                site.radial.starts[1:] - 1 if site.radial else site.elements.dofs_on(site.far_edges)
            )
            fixed_dofs[FAR_FIELD] = far = on(stack.sheets, rim) & ~is_named
            is_fixed |= far

        for i, well in enumerate(site.wells):
            (times, sizes), sink = changes(well.rate), -stack.at_wells[[i]]
            if well.before_start:
                patterns.append(
                    Pattern(WELLS, sink, nothing, np.array([FOR_EVER]), sizes[:1], (0,))
                )
                times, sizes = times[1:], sizes[1:]
            runs = tuple(1 + j for j, test in enumerate(site.tests) if well.test in (None, test))
            patterns.append(
                Pattern(WELLS, sink, nothing, times + (FOR_EVER if site.steady else 0), sizes, runs)
            )
            if well.slug:
                level = selection(np.array([stack.level_dofs[i]]), stack.size) @ stack.ties.T
                slug = np.array([well.slug], float)
                patterns.append(
                    Pattern(SLUG, nothing, sparse.csr_array(level), np.zeros(1), slug, runs)
                )
        return cls(
            [pattern for pattern in patterns if pattern.sizes.any()], is_fixed, is_named, fixed_dofs
        )
