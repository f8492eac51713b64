"""Gauss-Newton steps, with two safeguards that an easy problem never calls on."""

from dataclasses import dataclass, field

import numpy as np

from geobayes.arrays import Array
from geobayes.inference.hessian import Hessian

SECANT_MEMORY = 10


@dataclass(frozen=True)
class Step:
    move: Array
    slope: float  # of the cost along the move
    longest: float  # the largest change of a parameter, in prior sds
    distance: float  # to the MAP, in posterior sds: the undamped step's length
    promised: float  # the change of the cost, if it is quadratic
    stiffening: float  # how many times the prior counts in its Hessian
    is_limited: bool


@dataclass
class Stepper:
    # Far from the data a step can be huge. This limits it, in prior sds.
    reach: float = 2.0
    # Gauss-Newton omits curvature in proportion to the residual. Each secant is a past move, with
    # the change of the gradient that was omitted.
    secants: list[tuple[Array, Array]] = field(default_factory=list)

    def propose(self, hessian: Hessian, gradient: Array, accuracy: float) -> Step:
        """A step far out of reach is mostly along what the data hardly see, and is not worth
        cutting short. The prior then counts several times in the Hessian (Levenberg, Marquardt).
        """
        layout, groups, stiffening = hessian.layout, hessian.groups, 1.0

        def solve() -> tuple[Array, float, float]:
            move = self._recursion(hessian, gradient, accuracy, stiffening)
            return move, layout.dot(gradient, move), layout.largest(move / hessian.prior.sd())

        move, slope, longest = groups.agree(groups.attempt(solve))
        distance = np.sqrt(abs(slope))
        while 2 * self.reach < longest < np.inf:
            stiffening *= 4
            move, slope, longest = groups.agree(groups.attempt(solve))
        share = self.reach / max(longest, self.reach)
        promised = slope * share * (1 - share / 2)
        is_limited = share < 1 or stiffening > 1
        return Step(
            share * move, share * slope, share * longest, distance, promised, stiffening, is_limited
        )

    def adapt_reach(self, step: Step, fraction: float, rise: float) -> None:
        """After a line search took this `fraction` of the step, and the cost rose by `rise`."""
        if fraction < 1:
            self.reach = max(fraction, 0.2) * step.longest / 2
        elif step.is_limited and rise < step.promised / 2:
            self.reach = max(self.reach, 2 * step.longest)

    def remember(self, move: Array, omitted: Array) -> None:
        self.secants = [(move, omitted), *self.secants][:SECANT_MEMORY]

    def _recursion(
        self, hessian: Hessian, gradient: Array, accuracy: float, stiffening: float
    ) -> Array:
        """L-BFGS, with the Gauss-Newton Hessian as its start."""
        dot, corrections = hessian.layout.dot, []
        if self.secants:
            moves, omitted = np.swapaxes(self.secants, 0, 1)
            modelled = hessian.misfit_action(moves) + stiffening * hessian.prior.precision(moves)
            for move, known, extra in zip(moves, modelled, omitted, strict=True):
                # Powell's damping keeps the curvature positive.
                limit, added = -0.8 * dot(move, known), dot(move, extra)
                turn = known + extra * (1 if added > limit else limit / added)
                curvature = dot(move, turn)
                along = dot(move, gradient) / curvature
                gradient = gradient - along * turn
                corrections.append((move, turn / curvature, along))
        step = -hessian.solve(gradient, accuracy, stiffening)
        for move, turn, along in reversed(corrections):
            step = step - (along + dot(turn, step)) * move
        return step
