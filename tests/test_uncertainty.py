"""The one way from [prior] and [model_error] to priors and models."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI

import geobayes as gb
from geobayes.case.places import Places
from geobayes.case.priors import Spread
from geobayes.case.uncertainty import Quantity, Uncertainty
from support import line

MESH = line(4)
PLACES = Places({"x": MESH.points[:, 0]})
QUANTITIES = [Quantity(key, MESH, PLACES, logarithmic=key != "b") for key in "abc"]


class Prior(Spread):
    mean: float | None = None
    median: float | None = None


PRIORS = {"a": Prior(median=np.e, sd=1), "b": Prior(mean=1, sd=2), "c": Prior(mean=1, sd=3)}
KEYS = st.lists(st.sampled_from("abc"), unique=True)


@given(inferred=KEYS.filter(bool), errors=KEYS)
def test_parameters_keep_the_order_of_their_declaration(inferred, errors):
    prior = SimpleNamespace(**{key: PRIORS[key] for key in inferred})
    model_error = SimpleNamespace(**{key: Spread(sd=1, range=0.5) for key in errors})
    priors = Uncertainty.of(QUANTITIES, prior, model_error).build(MPI.COMM_SELF)
    pair = priors.models(lambda law: gb.FunctionModel(np.sum, law.layout, 2))
    names = [{"a": "log_a"}.get(key, key) for key in sorted(inferred)]
    changes = ["b_change" if key == "b" else f"log_{key}_change" for key in sorted(errors)]
    assert [part.name for part in pair.simple.layout.parts] == names
    assert [part.name for part in pair.accurate.layout.parts] == names + changes
    np.testing.assert_allclose(pair.joint_prior.mean, [1] * len(names) + [0] * 5 * len(changes))
    assert (pair.accurate is pair.simple) == (not errors)
