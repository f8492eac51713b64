import os
from pathlib import Path

import hypothesis
import pytest
from mpi4py import MPI

from geobayes import Groups
from geobayes.parallel.groups import divisors

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")

WORLD = MPI.COMM_WORLD
Groups(WORLD)  # one BLAS thread a rank


@pytest.fixture
def comm():
    """Tests that take `comm` or `groups` run again on 2 and 3 ranks, from test_mpirun.py."""
    return WORLD


@pytest.fixture(params=divisors(WORLD.size), ids=lambda size: f"groups-of-{size}")
def groups(request):
    return Groups(WORLD, request.param)


def pytest_collection_modifyitems(items):
    if WORLD.size > 1:
        items[:] = [item for item in items if {"comm", "groups"} & set(item.fixturenames)]


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    if report.failed and WORLD.size > 1:  # the other ranks would wait for this one
        os.write(2, f"\nRank {WORLD.rank}: {report.nodeid}\n{report.longreprtext}\n".encode())
        WORLD.Abort(1)


@pytest.fixture(scope="session")
def reference():
    default = Path(__file__).parents[2] / "shared" / "reference"
    folder = Path(os.environ.get("GEOBAYES_REFERENCE", default))
    if not folder.is_dir():
        pytest.skip("no published data: set GEOBAYES_REFERENCE (see docs/verification.md)")
    return folder
