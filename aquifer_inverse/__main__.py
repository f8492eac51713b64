"""The command `aquifer-inverse`."""

import sys

from aquifer_inverse import paper
from aquifer_inverse.examples import EXAMPLES
from aquifer_inverse.study import AquiferStudy
from geobayes.app.cli import run
from geobayes.app.study import Application

APPLICATION = Application(
    "aquifer-inverse",
    "Infer an aquifer's conductivity from heads, with its uncertainty.",
    AquiferStudy,
    EXAMPLES,
    paper.NAMES,
    paper.figures,
)


def main() -> int:
    return run(APPLICATION)


if __name__ == "__main__":
    sys.exit(main())
