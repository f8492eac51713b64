"""Writes docs/gallery.md and its pictures, from the folders that `make figures` fills."""

import json
import shutil
from pathlib import Path

import h5py

from aquifer_inverse import paper as aquifer
from icesheet_inverse import paper as ice

INTRODUCTION = """# Gallery

Each figure of the two papers, beside its claims as measured. `make gallery` writes this page.
[Reproducing the papers](papers.md) gives the set-ups, and says which numbers are ours.

A claim is measured on the default seed. "Draws" counts how often it holds for other true fields
and other noise. A claim that fails is shown as failing.
"""
PAPERS = {
    "ice": ("Ice: Babaniyi et al. (2021), supplement", ice.NAMES),
    "aquifer": ("Aquifer and filters: Matthies et al., slides", aquifer.NAMES),
}


def row(claim: dict) -> str:
    measured = ", ".join(
        f"{name.replace('_', ' ')} {'none' if value is None else format(value, '.3g')}"
        for name, value in claim["measured"].items()
    )
    draws = f"{claim['holds_in']} of {claim['draws']}" if "draws" in claim else ""
    verdict = "holds" if claim["holds"] else "**fails**"
    return f"| {claim['claim']} | {measured} | {verdict} | {draws} |"


def main() -> None:
    lines = [INTRODUCTION]
    shutil.rmtree("docs/figures", ignore_errors=True)
    Path("docs/figures").mkdir()
    for folder, (title, names) in PAPERS.items():
        source = Path("figures", folder)
        claims = json.loads((source / "claims.json").read_text())
        lines.append(f"## {title}\n")
        for name in names:
            shutil.copyfile(source / f"{name}.png", f"docs/figures/{name}.png")
            with h5py.File(source / f"{name}.h5") as file:
                lines += [
                    f"### {name}\n",
                    f"![{name}](figures/{name}.png)\n",
                    f"{file.attrs['caption']}\n",
                ]
            if own := [row(claim) for claim in claims if claim["id"].startswith(f"{name}.")]:
                lines += ["| Claim | Measured | Verdict | Draws |", "|---|---|---|---|", *own, ""]
    Path("docs/gallery.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
