"""How high each layer lies, and which part of the layers a screen is open to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geobayes.arrays import Array, Mask
from geobayes.errors import InputError
from geobayes.io.text import find_name
from geobayes.mesh.nodes import NodeMesh

ELEVATIONS = ("top", "bottom")
USUAL_THICKNESS = 10.0  # m
SLACK = 0.02  # of a layer's thickness, by which a screen may pass its top or its bottom
DRY_SHARE = 0.1  # of its usual thickness, which a layer is taken to have where it starts dry


@dataclass(frozen=True)
class Strata:
    """Arrays go by layer and cell, in m. Where only thicknesses are given, the first layer's
    surface is the head at rest, and the others lie directly below it.

    Attributes:
        names: Of the layers.
        top: Infinite for a first layer that has none.
        surface: Of the water at rest: the head, or the top if that is lower.
        bottom: Of each.
        thickness: The saturated one at rest. NaN if only a parameter gives it.
        is_confined: Whether the head at rest is above the top.
        has_elevations: Whether the bottoms were given.
    """

    names: list[str]
    top: Array
    surface: Array
    bottom: Array
    thickness: Array
    is_confined: Mask
    has_elevations: bool

    @classmethod
    def of(
        cls,
        names: list[str],
        layers: Sequence[Mapping[str, ArrayLike]],
        heads: Sequence[Array],
        mesh: NodeMesh,
    ) -> Strata:
        """From each layer's values, and its head at rest."""
        has_elevations = "bottom" in layers[0]
        rows: list[list[NDArray]] = []
        above = np.array([np.inf])

        def require(holds: Mask, complaint: str) -> None:
            if not holds.all():
                x, y = mesh.points[mesh.cells[holds.argmin()]].mean(axis=0)
                raise InputError(complaint.format(f" at ({x:.10g}, {y:.10g})" * (len(holds) > 1)))

        for name, values, head in zip(names, layers, heads, strict=True):
            key = f"layer {name}".replace("{", "{{").replace("}", "}}") if name else "aquifer"
            given = values.keys() & {"thickness", *ELEVATIONS}
            if given - {"top"} != {"bottom"} if has_elevations else given - {"thickness"}:
                raise InputError(
                    f"{key.format()}: give a thickness; or a bottom, and perhaps a top. Give the "
                    "same kind for every layer."
                )
            top = np.ravel(values.get("top", above))
            if has_elevations:
                bottom = np.ravel(values["bottom"])
                require(top <= above + 1e-9, f"{key}: top is in the layer above{{}}. Lower it.")
                require(bottom < top, f"{key}: bottom is not below its top{{}}. Correct either.")
                thickness = np.minimum(head, top) - bottom
                usual = np.median(thickness[thickness > 0]) if thickness.max() > 0 else 1.0
                thickness = np.maximum(thickness, np.minimum(DRY_SHARE * usual, top - bottom))
                surface = bottom + thickness
            else:
                thickness = np.ravel(values.get("thickness", np.nan))
                surface = top if rows else head
                bottom = surface - thickness
            is_confined = head > top if has_elevations else np.array([bool(rows)])
            rows.append([top, surface, bottom, thickness, is_confined])
            above = bottom
        shape = len(names), len(mesh.cells)
        tops, surfaces, bottoms, thicknesses, are_confined = (
            np.broadcast_to(np.broadcast_arrays(*column), shape)
            for column in zip(*rows, strict=True)
        )
        return cls(names, tops, surfaces, bottoms, thicknesses, are_confined, has_elevations)

    def rough_thickness(self, layer: int | slice = slice(None)) -> Array:
        """As `thickness`, with a guess where only a parameter gives it."""
        return np.nan_to_num(self.thickness[layer], nan=USUAL_THICKNESS)

    def number(self, layer: str) -> int:
        if self.names == [""]:
            raise InputError(f"names the layer {layer!r}, but the aquifer has none. Remove it.")
        return self.names.index(find_name(layer, self.names, "layer"))

    def opening(
        self, cell: int, layer: str | None, screen: Sequence[float] | Array | None
    ) -> tuple[float, float]:
        """From where to where it is open, on a scale on which layer i reaches from i to i + 1."""
        if screen is None:
            if not layer and len(self.names) > 1:
                raise InputError(
                    f"needs a layer or a screen. Name one of: {', '.join(self.names)}."
                )
            number = self.number(layer) if layer else 0
            return number, number + 1
        thickness, bottom = self.thickness[:, cell], self.bottom[:, cell]
        if np.isnan(thickness).any():
            raise InputError("has a screen, so the thickness needs a value. Give it one.")
        lower = self.surface[0, cell] - bottom
        upper = lower - thickness
        first, last = (self.number(layer),) * 2 if layer else (0, len(lower) - 1)
        slack, (start, end) = SLACK * thickness, screen
        shares = np.clip((np.array([[start], [end]]) - upper) / thickness, 0, 1)[
            :, first : last + 1
        ]
        is_open = (start <= lower + slack) & (end >= upper - slack)
        if start < end:
            is_open = (start < lower) & (end > upper)
        is_within = upper[first] - slack[first] <= start <= end <= lower[last] + slack[last]
        if not (is_within and is_open[first : last + 1].any()):
            spans = [
                f"{f'layer {self.names[i]}' if self.names[i] else 'the aquifer'}, from "
                f"{upper[i]:.4g} to {lower[i]:.4g} m deep"
                for i in range(first, last + 1)
            ]
            raise InputError(
                f"its screen, from {start:g} to {end:g} m, is outside {' and '.join(spans)}. Give "
                "depths below the aquifer's top, or its water table at rest."
            )
        if start == end:  # a point must not fall between two layers
            number = first + int(is_open[first:].argmax())
            return (number + min(shares[0, number - first], 1 - 1e-9),) * 2
        return first + shares[0].sum(), first + shares[1].sum()
