"""The files of a result folder."""

import csv
import json
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from mpi4py import MPI

from geobayes.app.study import Columns, Findings, MeshFields
from geobayes.arrays import Array

FORMAT_VERSION = 1
FILES = (
    "predicted.csv",
    "posterior.csv",
    "candidates.csv",
    "calibration.csv",
    "lcurve.csv",
    "chains.nc",
    "result.h5",
    "result.xdmf",
    "report.html",
    "summary.json",
)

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


def write_fields(folder: Path, findings: Findings) -> None:
    """result.h5, and the result.xdmf that describes it to ParaView."""
    import h5py

    root = ElementTree.Element("Xdmf", Version="3.0")
    domain = ElementTree.SubElement(root, "Domain")
    datasets: dict[str, Array] = dict(findings.arrays)
    for name, mesh in findings.meshes.items():
        datasets |= _describe_mesh(ElementTree.SubElement(domain, "Grid", Name=name), name, mesh)
    with h5py.File(folder / "result.h5", "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for path, values in datasets.items():
            file[path] = values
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


def _describe_mesh(grid: ElementTree.Element, name: str, mesh: MeshFields) -> dict[str, Array]:
    datasets = {}

    def add(tag: str, path: str, values: Any, **attributes: str) -> None:
        datasets[f"{name}/{path}"] = values
        item = ElementTree.SubElement(
            ElementTree.SubElement(grid, tag, attributes),
            "DataItem",
            Dimensions=" ".join(map(str, values.shape)),
            NumberType="Float" if values.dtype.kind == "f" else "Int",
            Precision=str(values.itemsize),
            Format="HDF",
        )
        item.text = f"result.h5:/{name}/{path}"

    count, corners = map(str, mesh.cells.shape)
    shape = _TOPOLOGIES[mesh.cells.shape[1]]
    add(
        "Topology",
        "cells",
        mesh.cells,
        TopologyType=shape,
        NumberOfElements=count,
        NodesPerElement=corners,
    )
    add("Geometry", "points", mesh.points, GeometryType="XYZ"[: mesh.points.shape[1]])
    draws = {
        f"{f}_draws/{i:03}": row for f, rows in mesh.draws.items() for i, row in enumerate(rows)
    }
    for path, values in (mesh.fields | draws).items():
        add(
            "Attribute",
            path,
            values,
            Name=path.replace("s/", "_"),
            AttributeType="Scalar",
            Center="Node",
        )
    return datasets
