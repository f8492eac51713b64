"""The command `icesheet-inverse`."""

import sys

from geobayes.app.cli import run
from geobayes.app.study import Application
from icesheet_inverse import paper
from icesheet_inverse.examples import EXAMPLES
from icesheet_inverse.study import IceStudy

APPLICATION = Application(
    "icesheet-inverse",
    "Infer basal sliding from surface velocities, with its uncertainty.",
    IceStudy,
    EXAMPLES,
    paper.NAMES,
    paper.figures,
)


def main() -> int:
    return run(APPLICATION)


if __name__ == "__main__":
    sys.exit(main())
