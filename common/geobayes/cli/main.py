"""The command line that the applications share."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, get_args

from mpi4py import MPI

from geobayes.case.folds import Grouping
from geobayes.cli.application import Application
from geobayes.cli.verbs import Job
from geobayes.errors import InputError
from geobayes.parallel import stopping
from geobayes.parallel.failure import SharedFailure
from geobayes.version import __version__

_TASK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@stopping.listening()
def run(application: Application, arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status.

    That is 0 done, 1 the computation failed, 2 bad input, 3 done but a check failed, 143 stopped.
    """
    world = MPI.COMM_WORLD
    failure = SharedFailure(world)
    # NetCDF-4 files are only read, and a cluster's disk may have no locks.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    try:
        with contextlib.redirect_stdout(sys.stdout if world.rank == 0 else io.StringIO()):
            options = vars(_parser(application).parse_args(arguments))
        verb = options.pop("verb")
        _refuse_copies(world)
        shared = options.keys() & {"overrides", "ranks_per_solve", "resume", "overwrite", "quiet"}
        job = Job(application, world, **{name: options.pop(name) for name in shared})
        getattr(job, verb)(**options)
    except (Exception, KeyboardInterrupt, stopping.Stopped) as error:
        return failure.report(error)
    if job.failed_checks and job.quiet and world.rank == 0:
        print("\n".join(job.failed_checks), file=sys.stderr, flush=True)
    return 3 if job.failed_checks else 0


def _refuse_copies(world: MPI.Intracomm) -> None:
    """A launcher that our MPI does not understand starts many copies, each with one rank."""
    # MPICH's own launcher comes first, since it may run within a step of Slurm's.
    name = next((name for name in _TASK_COUNTS if name in os.environ), None)
    if name and world.size == 1 and os.environ[name] != "1":
        raise InputError(
            f"the launcher started {os.environ[name]} tasks, but MPI sees one rank, so each would "
            "do the whole run. Use srun --mpi=pmi2, or this environment's mpirun. If the tasks are "
            f"meant to be separate runs, unset {name} in each."
        )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _parser(application: Application) -> argparse.ArgumentParser:
    parser = _Parser(prog=application.name, description=application.description)
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, purpose in {
        "init": "Write a commented case.toml with its data, ready to run.",
        "check": "Validate a case, and print its sizes and a memory estimate.",
        "forward": "Solve once, and predict the observations.",
        "invert": "Compute the posterior.",
        "validate": "Leave out groups of readings in turn, and score their predictions.",
        "lcurve": "Sweep the tempering weight, and find the L-curve's corner.",
        "calibrate": "Measure how often the intervals hold the truth.",
        "reproduce": "Redraw the paper's figures, and measure its claims.",
    }.items():
        add = verbs.add_parser(verb, help=purpose, description=purpose).add_argument
        if verb == "init":
            examples = list(application.examples)
            add("folder", metavar="DIR", type=Path)
            add("--example", choices=examples, default=examples[0], help="default: %(default)s")
        elif verb == "reproduce":
            names = ", ".join(application.figure_names)
            add("figures", metavar="FIGURE", nargs="*", help=f"any of {names} (default: all)")
        else:
            add("case", metavar="CASE", type=Path, help="the case file")
        if verb != "init":
            add(
                "--set",
                dest="overrides",
                action="append",
                default=[],
                metavar="SECTION.KEY=VALUE",
                help="set seed or draws"
                if verb == "reproduce"
                else "replace a key of the case file",
            )
            add(
                "--ranks-per-solve",
                type=int,
                metavar="N",
                help="ranks that share one mesh (default: the fewest that hold it)",
            )
        if verb not in ("init", "check"):
            add("-o", "--output", metavar="DIR", type=Path, required=True, help="the result folder")
            add("--resume", action="store_true", help="continue a stopped run, if there is one")
        if verb == "check":
            add(
                "--memory-per-rank",
                type=float,
                metavar="GB",
                help="suggest --ranks-per-solve for ranks of this size (default: this machine's)",
            )
        if verb == "validate":
            add(
                "--by",
                choices=get_args(Grouping.__value__),
                help="what is left out together (default: the first of test, site and time that "
                "the readings have several of; if they have no times, block)",
            )
        if verb == "calibrate":
            add("--trials", type=int, default=100, metavar="N", help="default: %(default)s")
        if verb != "check":
            add("--overwrite", action="store_true", help="replace the files of an earlier run")
        add("--quiet", action="store_true", help="print errors and failed checks only")
    return parser
