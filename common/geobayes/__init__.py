"""The Bayesian core. Finite-element models and priors are in `geobayes.fem`."""

from geobayes.conformance import check_model
from geobayes.errors import InputError, SolveError
from geobayes.evolution import Evolution
from geobayes.filters.gmkf import Assimilation, FilterSettings, gmkf, smoother
from geobayes.gaussian import Dense, Diagonal, Gaussian, Independent
from geobayes.inference.approximation_error import ApproximationError, approximation_error
from geobayes.inference.laplace import Laplace, laplace
from geobayes.model import FunctionModel, Linearization, Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout, Part
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

__version__ = "0.1.0"

__all__ = [
    "ApproximationError",
    "Assimilation",
    "Dense",
    "Diagonal",
    "Evolution",
    "FilterSettings",
    "FunctionModel",
    "Gaussian",
    "Groups",
    "Independent",
    "InputError",
    "Laplace",
    "Layout",
    "Linearization",
    "Model",
    "Part",
    "Posterior",
    "SolveError",
    "Stream",
    "approximation_error",
    "check_model",
    "gmkf",
    "laplace",
    "smoother",
]
