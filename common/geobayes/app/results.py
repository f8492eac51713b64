"""The files of a result folder."""

import csv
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

from geobayes.app import geotiff
from geobayes.app.study import Columns, Findings, MeshFields
from geobayes.arrays import Array
from geobayes.parallel import slabs

FORMAT_VERSION = 1
FILES = (
    "predicted.csv",
    "posterior.csv",
    "candidates.csv",
    "calibration.csv",
    "lcurve.csv",
    "chains.nc",
    *geotiff.FILES,
    "result.h5",
    "result.xdmf",
    "report.html",
    "summary.json",
)

_DRAWN_AT_ONCE = 1_000_000  # values
_TOPOLOGIES = {2: "Polyline", 3: "Triangle", 4: "Tetrahedron"}


def versions() -> dict[str, str]:
    import dolfinx
    from petsc4py import PETSc

    import geobayes

    return {
        "geobayes": geobayes.__version__,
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


def write_fields(folder: Path, findings: Findings, world: MPI.Intracomm) -> None:
    """result.h5, which all ranks write, and the result.xdmf that describes it to ParaView."""
    root = ElementTree.Element("Xdmf", Version="3.0")
    domain = ElementTree.SubElement(root, "Domain")
    with slabs.create(folder / "result.h5", world) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for path, values in findings.arrays.items():
            slabs.write_whole(file, path, values, world)
        for name, mesh in findings.meshes.items():
            grid = ElementTree.SubElement(domain, "Grid", Name=name)
            for tag, path, values, attributes in _datasets(mesh):
                slabs.write_whole(file, f"{name}/{path}", values, world)
                _describe(ElementTree.SubElement(grid, tag, attributes), f"{name}/{path}", values)
    if world.rank == 0:
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(folder / "result.xdmf", "utf-8", xml_declaration=True)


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
    tree.to_netcdf(path, engine="h5netcdf")


def _datasets(mesh: MeshFields) -> Iterator[tuple[str, str, NDArray, dict[str, str]]]:
    """Each one's XDMF tag, its path, its values, and the tag's attributes."""
    count, corners = mesh.cells.shape
    topology = {
        "TopologyType": _TOPOLOGIES[corners],
        "NumberOfElements": str(count),
        "NodesPerElement": str(corners),
    }
    yield "Topology", "cells", mesh.cells, topology
    yield "Geometry", "points", mesh.points, {"GeometryType": "XYZ"[: mesh.points.shape[1]]}

    def at_points(name: str) -> dict[str, str]:
        return {"Name": name, "AttributeType": "Scalar", "Center": "Node"}

    for name, values in mesh.fields.items():
        yield "Attribute", name, values, at_points(name)
    at_once = max(_DRAWN_AT_ONCE // len(mesh.points), 1)
    for name, draws in mesh.draws.items():
        for first in range(0, draws.count, at_once):
            numbers = range(first, min(first + at_once, draws.count))
            for i, row in zip(numbers, draws.make(numbers), strict=True):
                yield "Attribute", f"{name}_draws/{i:03}", row, at_points(f"{name}_draw_{i:03}")


def _describe(element: ElementTree.Element, path: str, values: NDArray) -> None:
    item = ElementTree.SubElement(
        element,
        "DataItem",
        Dimensions=" ".join(map(str, values.shape)),
        NumberType="Float" if values.dtype.kind == "f" else "Int",
        Precision=str(values.itemsize),
        Format="HDF",
    )
    item.text = f"result.h5:/{path}"
