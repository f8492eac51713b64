"""The control variate's gain on Example 1a with sd(a) = 0.5, by resampling 2100 errors."""

import dataclasses
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from mpi4py import MPI

import geobayes as gb
from geobayes.inference.approximation_error import linear_controls, match_moments
from icesheet_inverse.problem import IceProblem

groups, stream = gb.Groups(MPI.COMM_SELF), gb.Stream(1)
with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["icesheet-inverse", "init", folder, "--quiet"], check=True)
    problem = IceProblem(Path(folder, "case.toml"), ["model_error.rate_factor.sd=0.5"]).inversion(
        groups
    )
pair, prior = problem.models, problem.models.joint_prior

# The last round of the default method, for data from a truth with that sd.
truth = prior.draw(stream.child("truth"), [0])[0]
data = pair.accurate.predict(truth) + problem.posterior.noise.draw(stream.child("noise"), [0])[0]
posterior = dataclasses.replace(problem.posterior, data=data)
scouted = gb.add_errors(
    posterior.noise, pair.errors(prior.draw(stream.child("scouts"), range(150)))
)
law = gb.laplace(dataclasses.replace(posterior, noise=scouted.noise)).law
joint = pair.with_inferred(
    prior.draw(stream.child("a"), range(2100)), law.draw(stream.child("m"), range(2100))
)
errors = pair.errors(joint)
linearization = pair.accurate.linearize(pair.with_inferred(prior.mean, law.mean))
scores = (joint - prior.mean) @ linear_controls(pair, linearization, scouted.patterns[:87]).T
# The pool is the population now, so the scores must have their exact moments over it.
scores = match_moments(scores, scores)

means, covariances = [], []
for rows in np.random.default_rng(0).integers(2100, size=(200, 700)):
    both = errors[rows], match_moments(errors[rows], scores[rows])
    means.append([sample.mean(axis=0) for sample in both])
    covariances.append([np.cov(sample.T).ravel() for sample in both])
for name, estimates in (("mean", means), ("covariance", covariances)):
    plain, controlled = np.var(estimates, axis=0).sum(axis=1)
    print(
        f"The control variate cuts the sampling variance of the {name} {plain / controlled:.1f} "
        "times."
    )
