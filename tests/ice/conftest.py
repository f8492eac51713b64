import numpy as np
import pytest

from icesheet_inverse.__main__ import main
from support import write_csv

CASE = """
[geometry]
flowline = "flowline.csv"
periodic = true
cells = [12, 2]

[ice]
glen_n = 1
rate_factor = 2.140373e-7

[sliding]
beta = 7

[prior.beta]
mean = 7.0
sd = 1.0
range = 5000.0

[observations]
file = "velocities.csv"
"""


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A small slab, in the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text(CASE)
    write_csv("flowline.csv", x=[0, 1e4], bed=[-250, -267.4533], surface=[0, -17.4533])
    x = np.linspace(300, 9700, 12)
    write_csv("velocities.csv", x=x, vx=4 - np.sin(2 * np.pi * x / 1e4), sigma=0.05)
    return tmp_path / "case.toml"


@pytest.fixture
def command(case, capsys, monkeypatch):
    """Runs the command line in this process, and returns its status, output and errors."""

    def command(*arguments, settings=()):
        options = [word for setting in settings for word in ("--set", setting)]
        monkeypatch.setattr("sys.argv", ["icesheet-inverse", *arguments, *options])
        return (main(), *capsys.readouterr())

    return command
