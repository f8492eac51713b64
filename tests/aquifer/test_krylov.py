"""The solver of very large aquifers and priors, forced on a small one."""

import numpy as np

import aquifer_inverse as aq
import geobayes as gb
from geobayes.fem import matern
from geobayes.fem.solver import counts
from support import TWO_RANKS_AT_MOST, assert_close, petsc_options, rectangle


@TWO_RANKS_AT_MOST
def test_multigrid_gives_the_heads_and_the_gradient_of_a_factorisation(comm):
    def solve():
        mesh = rectangle(14, 14, 900, 900)
        lake = aq.Boundary("Lake", mesh.boundary, "head", 0.0)
        values, wells = {"thickness": 10, "specific_storage": 1e-4}, [aq.Well("A", 450, 440, 500)]
        site = aq.Site(aq.HeadElements(mesh, 2), values, wells, [lake])
        prior = matern(mesh, "log_conductivity", mean=2, sd=1, range=400, comm=comm)
        sensors = aq.Sensors.of([200, 600], [300, 700], [[0.1], [1.0]], drawdown=True)
        model = aq.AquiferModel(site, sensors, prior.layout)
        linearization = model.linearize(prior.draw(gb.Stream(1), [0])[0])
        return linearization.value, prior.layout.gather(linearization.vjp(np.ones((1, 4))))

    direct, before = solve(), counts["krylov steps"]
    with petsc_options(geobayes_solver="krylov"):
        for found, expected in zip(solve(), direct, strict=True):
            assert_close(found, expected, 1e-7)
    assert counts["krylov steps"] > before
