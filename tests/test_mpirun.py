import pytest

from support import ROOT, run


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_every_test_that_takes_a_communicator_passes_under_mpirun(ranks):
    options = ["-q", "-s", "-p", "no:cacheprovider"]
    done = run("-m", "pytest", *options, ranks=ranks, cwd=ROOT, timeout=800)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
