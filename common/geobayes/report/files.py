"""The files of a result folder."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from geobayes.arrays import Array
from geobayes.io.records import Written, read_json
from geobayes.parallel import slabs
from geobayes.parallel.failure import on_root
from geobayes.report import gridded
from geobayes.report.output import Columns, MeshFields, RunOutput
from geobayes.version import __version__

FORMAT_VERSION = 1
SUMMARY = "summary.json"
FAILED_RUN = "failed-run"  # the folder of a run that did not converge, beside an earlier result

_MAPS = {"icesheet-inverse": "basal_drag.tif", "aquifer-inverse": "conductivity.tif"}
_SLACK_SECONDS = 2.0  # a copy of a folder may date its files in any order
_DRAWN_AT_ONCE = 1_000_000  # values
_TOPOLOGIES = {2: "Polyline", 3: "Triangle", 4: "Tetrahedron"}


def file_names(
    application: str,
    verb: str,
    *,
    chains: bool,
    candidates: bool,
    maps: bool,
    grid: bool = False,
    series: bool = False,
) -> list[str]:
    """What a run writes, with its summary last."""
    names = {
        "lcurve": ["lcurve.csv"],
        "calibrate": ["calibration.csv"],
        "validate": ["predicted.csv"],
    }.get(verb, ["predicted.csv", "result.h5", "result.xdmf"])
    if verb == "invert":
        names += ["posterior.csv", *["chains.nc"] * chains, *["candidates.csv"] * candidates]
        names += ["posterior_mean.tif", "posterior_sd.tif", _MAPS.get(application, "")] * maps
    names += ["predictions.csv"] * (series and verb in ("forward", "invert"))
    names += [gridded.FILE] * (grid and "result.h5" in names)
    return [*filter(None, names), "report.html", SUMMARY]


def written_in(folder: Path) -> Written:
    """The files of the finished run in this folder, if there is one."""
    summary = read_json(folder / SUMMARY)
    if not {"format_version", "application", "case"} <= summary.keys():
        return {}
    if "files" in summary:
        return summary["files"] | {SUMMARY: None}
    # Version 0.1.0 did not list them.
    marks = {"lcurve": "lcurve", "coverage_95": "calibrate", "method": "invert"}
    verb = next((verb for mark, verb in marks.items() if mark in summary), "forward")
    names = file_names(
        summary["application"],
        verb,
        chains="mcmc" in summary,
        candidates="candidates" in summary["case"],
        maps="pixel_size" in summary,
    )
    # That wrote its summary last, so a file that is much newer has been changed.
    finished = (folder / SUMMARY).stat().st_mtime + _SLACK_SECONDS
    present = [folder / name for name in names if (folder / name).exists()]
    return {file.name: "changed" if file.stat().st_mtime > finished else None for file in present}


def versions() -> dict[str, str]:
    import dolfinx
    from petsc4py import PETSc

    return {
        "geobayes": __version__,
        "dolfinx": dolfinx.__version__,
        "petsc": ".".join(map(str, PETSc.Sys.getVersion())),
        "mpi": "{} {}.{}.{}".format(MPI.get_vendor()[0], *MPI.get_vendor()[1]),
    } | {name: metadata.version(name) for name in ("numpy", "scipy")}


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_table(path: Path, columns: Columns) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows(zip(*(map(_cell, cells) for cells in columns.values()), strict=True))


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if np.isnan(value) else repr(float(value))
    # A spreadsheet would run such text as a formula.
    is_formula = re.match(r"\s*[=+\-@]", value) and not re.fullmatch(
        r"[-+][\d.,]*([eE][-+]?\d+)?", value
    )
    return f"'{value}" if is_formula else value


def write_fields(folder: Path, output: RunOutput, world: MPI.Intracomm) -> None:
    """result.h5, which all ranks write, and the result.xdmf that describes it to ParaView."""
    root = ElementTree.Element("Xdmf", Version="3.0")
    domain = ElementTree.SubElement(root, "Domain")
    arrays = dict(output.arrays)
    slots = {path: slabs.Slot.of(values) for path, values in arrays.items()}
    for name, mesh in output.meshes.items():
        grid = ElementTree.SubElement(domain, "Grid", Name=name)
        arrays |= {f"{name}/{path}": values for path, values in _arrays(mesh).items()}
        for tag, path, slot, attributes in _datasets(mesh):
            slots[f"{name}/{path}"] = slot
            _describe(ElementTree.SubElement(grid, tag, attributes), f"{name}/{path}", slot)
    with slabs.create(folder / "result.h5", slots, world, format_version=FORMAT_VERSION) as file:
        for path, values in arrays.items():
            file.whole(path, values)
        for name, mesh in output.meshes.items():
            for path, values in _draws(mesh):
                file.whole(f"{name}/{path}", values)
    ElementTree.indent(root)
    description = ElementTree.ElementTree(root)
    on_root(world, lambda: description.write(folder / "result.xdmf", "utf-8", xml_declaration=True))


def write_chains(path: Path, groups: Mapping[str, Mapping[str, Array]]) -> None:
    """NetCDF, as ArviZ reads it. Arrays go by chain and draw."""
    import xarray

    def dataset(arrays: Mapping[str, Array]) -> xarray.Dataset:
        chains, draws = next(iter(arrays.values())).shape[:2]
        variables = {
            name: (("chain", "draw", f"{name}_entry")[: a.ndim], a) for name, a in arrays.items()
        }
        return xarray.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws)})

    tree = xarray.DataTree.from_dict({name: dataset(arrays) for name, arrays in groups.items()})
    content = io.BytesIO()  # HDF5 itself would lock the file, and would not survive a full disk
    tree.to_netcdf(content, engine="h5netcdf")
    path.write_bytes(content.getbuffer())


def _arrays(mesh: MeshFields) -> dict[str, NDArray]:
    return {"cells": mesh.cells, "points": mesh.points, **mesh.fields}


def _draws(mesh: MeshFields) -> Iterator[tuple[str, Array]]:
    at_once = max(_DRAWN_AT_ONCE // len(mesh.points), 1)
    for name, draws in mesh.draws.items():
        for first in range(0, draws.count, at_once):
            numbers = range(first, min(first + at_once, draws.count))
            for i, row in zip(numbers, draws.make(numbers), strict=True):
                yield f"{name}_draws/{i:03}", row


def _datasets(mesh: MeshFields) -> Iterator[tuple[str, str, slabs.Slot, dict[str, str]]]:
    """Each one's XDMF tag, its path, its size and type, and the tag's attributes."""
    count, corners = mesh.cells.shape
    topology = {
        "TopologyType": _TOPOLOGIES[corners],
        "NumberOfElements": str(count),
        "NodesPerElement": str(corners),
    }
    yield "Topology", "cells", slabs.Slot.of(mesh.cells), topology
    geometry = {"GeometryType": "XYZ"[: mesh.points.shape[1]]}
    yield "Geometry", "points", slabs.Slot.of(mesh.points), geometry

    def at_points(name: str) -> dict[str, str]:
        return {"Name": name, "AttributeType": "Scalar", "Center": "Node"}

    for name, values in mesh.fields.items():
        yield "Attribute", name, slabs.Slot.of(values), at_points(name)
    a_draw = slabs.Slot((len(mesh.points),))
    for name, draws in mesh.draws.items():
        for i in range(draws.count):
            yield "Attribute", f"{name}_draws/{i:03}", a_draw, at_points(f"{name}_draw_{i:03}")


def _describe(element: ElementTree.Element, path: str, slot: slabs.Slot) -> None:
    dtype = np.dtype(slot.dtype)
    item = ElementTree.SubElement(
        element,
        "DataItem",
        Dimensions=" ".join(map(str, slot.shape)),
        NumberType="Float" if dtype.kind == "f" else "Int",
        Precision=str(dtype.itemsize),
        Format="HDF",
    )
    item.text = f"result.h5:/{path}"
