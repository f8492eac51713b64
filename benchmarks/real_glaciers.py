"""The two studies of docs/glaciers.md, with readings left out: their scores, and the page's maps.

    python benchmarks/real_glaciers.py [pine-island] [aletsch] [-o FOLDER] [--set KEY=VALUE ...]

Each runs on two ranks. With -o, the results are kept there, and the maps go to docs/studies.
"""

import argparse
import base64
import json
import os
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray
from matplotlib.tri import LinearTriInterpolator, Triangulation

DOCS = Path(__file__).resolve().parents[1] / "docs"
GLACIERS = Path(os.environ.get("GEOBAYES_REFERENCE", DOCS / "../../shared/reference"))
GLACIERS = GLACIERS.resolve() / "glaciers"
# By study, the file's name for each of the report's charts that the manual shows.
MAPS = {
    "pine-island": {"drag": "Basal drag", "rate-factor": "Rate factor"},
    "aletsch": {"thickness": "Thickness"},
}


def invert(folder: Path, name: str, settings: Sequence[str]) -> tuple[pd.DataFrame, dict]:
    """The manual's case of this name. Returns its predicted.csv, and some of its figures."""
    case = re.search(rf"```toml {name}\n([^`]*)```", (DOCS / "glaciers.md").read_text())[1]
    (folder / "case.toml").write_text(case.replace('"glaciers/', f'"{GLACIERS}/'))
    options = [word for setting in settings for word in ("--set", setting)]
    command = ["icesheet-inverse", "invert", "case.toml", "-o", "result", "--overwrite", *options]
    start = time.perf_counter()
    status = subprocess.run(["mpirun", "-n", "2", *command], cwd=folder, check=False).returncode
    assert status in (0, 3), status
    summary = json.loads((folder / "result" / "summary.json").read_text())
    figures = {
        "seconds": time.perf_counter() - start,
        "GB a rank": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9,
        **{key: summary[key] for key in ("correction", "predictions", "failed_checks")},
    }
    return pd.read_csv(folder / "result" / "predicted.csv"), figures


def scores(table: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Of the values in `truth`, which has some of the table's rows."""
    table = table.loc[truth.index]
    errors = np.concatenate([table[f"predicted_{name}"] - truth[name] for name in truth])
    sds = np.concatenate([table[f"predictive_sd_{name}"] for name in truth])
    held = np.mean(np.abs(errors) < 1.96 * sds)
    return {"rows": len(truth), "rms": np.sqrt(np.mean(errors**2)), "held": held, "sd": sds.mean()}


def pine_island(folder: Path, settings: Sequence[str] = ()) -> dict:
    nodes = pd.read_csv(GLACIERS / "pine_island" / "nodes.csv")
    is_out = (nodes.x // 1e4 + 2 * (nodes.y // 1e4)) % 5 == 0
    kept = nodes.assign(vx=nodes.vx.mask(is_out), vy=nodes.vy.mask(is_out))
    kept[["x", "y", "vx", "vy"]].to_csv(folder / "kept.csv", index=False)
    table, figures = invert(folder, "pine-island.toml", ["observations.file=kept.csv", *settings])
    out = nodes[is_out & table.predicted_vx.notna()]

    with h5py.File(folder / "result" / "result.h5") as file:
        ice = pd.DataFrame(file["ice/points"][:], columns=["x", "y", "z"])
        ice = ice.assign(vx=file["ice/vx"][:], vy=file["ice/vy"][:])
        x, y, _ = file["bed/points"][:].T
        mesh = Triangulation(x, y, file["bed/cells"][:])
    top = ice.sort_values("z").groupby(["x", "y"]).last().loc[list(zip(x, y, strict=True))]
    misses = [
        LinearTriInterpolator(mesh, top[v])(out.x, out.y) - out[v].values for v in ("vx", "vy")
    ]
    flow_alone = np.sqrt(np.mean(np.ma.concatenate(misses) ** 2))
    return scores(table, out[["vx", "vy"]]) | {"rms of the flow alone": flow_alone} | figures


def aletsch(folder: Path, settings: Sequence[str] = (), shift: float = 0.0) -> dict:
    """The radar is left out on the black squares of a chessboard, which `shift` moves, in m."""
    with xarray.open_dataset(GLACIERS / "aletsch" / "input.nc") as file:
        radar = file.thkobs.to_dataframe("truth").dropna().reset_index().astype(float)
    is_out = ((radar.x + shift) // 2000 + (radar.y + shift) // 2000) % 2 == 1
    radar.assign(thickness=radar.truth.mask(is_out)).to_csv(folder / "radar.csv", index=False)
    kept = "observations.thickness={file='radar.csv', sigma=10.0}"
    table, figures = invert(folder, "aletsch-thickness.toml", [kept, *settings])
    out = table[table.truth.notna() & table.thickness.isna()]
    return scores(table, pd.DataFrame({"thickness": out.truth})) | figures


def save_maps(name: str, result: Path) -> None:
    pictures = re.findall(
        r'<img alt="(.*?)" src=".*?,(.*?)">', (result / "report.html").read_text()
    )
    (DOCS / "studies").mkdir(exist_ok=True)
    for file, title in MAPS[name].items():
        (DOCS / "studies" / f"{name}-{file}.png").write_bytes(
            base64.b64decode(dict(pictures)[title])
        )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["aletsch", "pine-island"])
    parser.add_argument("-o", type=Path)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--shift", type=float, default=0.0, help="of Aletsch's chessboard, in m")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            (folder := (options.o or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            if name == "aletsch":
                figures = aletsch(folder, options.set, options.shift)
            else:
                figures = pine_island(folder, options.set)
            print(name, json.dumps(figures, indent=2), flush=True)
            if options.o:
                save_maps(name, folder / "result")


if __name__ == "__main__":
    main()
