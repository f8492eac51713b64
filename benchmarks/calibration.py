"""The calibrations that docs/verification.md quotes. Name some to run those alone."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ICE = (
    "prediction=[{name='flux', quantity='flux', x=2500}, "
    "{name='drag', quantity='basal_drag', x=[2000, 4000]}]"
)
WATER = (
    "prediction=[{name='head', quantity='head', x=1000, y=1200, time=30}, "
    "{name='river', quantity='river_flow', time=8}]"
)
VALLEY = (
    "prediction=[{name='head', quantity='head', x=1000, y=1200}, "
    "{name='drawdown', quantity='drawdown', x=1800, y=900}]"
)
COARSE = ["domain.cell_size=170", "domain.refine=false", WATER]
BED = [
    "geometry.cells=[20, 2]",
    "model_error={samples=60, method='prior', bed={sd=15, range=3000}}",
]

# The application, its example, the number of trials, and changes to the example.
RUNS = {
    "slab": ("icesheet", "slab", 200, [ICE]),
    "slab-prior": ("icesheet", "slab", 200, [ICE, "model_error.method=prior"]),
    "glen": (
        "icesheet",
        "tidewater",
        60,
        ["geometry.cells=[20, 2]", "model_error.samples=100", ICE],
    ),
    "bed": ("icesheet", "slab", 100, [*BED, "model_error.rate_factor=exact"]),
    "bed-and-rate": ("icesheet", "slab", 100, BED),
    "tongue": ("icesheet", "tongue", 60, ["model_error.mesh=false"]),
    "valley": (
        "aquifer",
        "valley",
        150,
        ["model_error.samples=100", "domain.degree=1", "domain.refine=false", VALLEY],
    ),
    "laplace": ("aquifer", "well-field", 100, [*COARSE, "inference.method=laplace"]),
    **{
        method: ("aquifer", "well-field", 12, [*COARSE, f"inference.method={method}"])
        for method in ("gmkf", "smoother", "ce", "cev")
    },
}


def calibrate(name: str, folder: Path) -> None:
    application, example, trials, settings = RUNS[name]
    command = f"{application}-inverse"
    subprocess.run([command, "init", folder, "--example", example, "--quiet"], check=True)
    options = [
        "-o",
        folder,
        "--quiet",
        "--trials",
        str(trials),
        *(w for s in settings for w in ("--set", s)),
    ]
    done = subprocess.run(
        ["mpirun", "-n", "2", command, "calibrate", folder / "case.toml", *options]
    )
    assert done.returncode in (0, 3)
    found = json.loads((folder / "summary.json").read_text())
    held = {name: round(entry["coverage_90"], 3) for name, entry in found["predictions"].items()}
    scores = "; ".join(
        f"{part} {score['coverage_95']:.1%} ± {score['coverage_95_error']:.1%}, mean sd "
        f"{score['mean_sd']:.3f}, RMS error {score['rms_error']:.3f}"
        for part, score in found["by_parameter"].items()
    )
    print(
        f"{name}: {found['trials']} trials, coverage of {scores}; predictions {held}, "
        f"{found['share_passing_checks']:.0%} pass the checks, "
        f"{found['timings']['inference']:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        with tempfile.TemporaryDirectory() as folder:
            calibrate(name, Path(folder))
