"""Stokes flow of ice, in metres, years and pascals. The last coordinate is vertical.

    -div(2 eta D - p I) = rho g,    div u = 0,    D = sym grad u

The laws come first. A Glacier takes one for sliding and one for flow as arguments. Each term after
them returns its integrand in the weak form, with test functions v and q. Those of depth-integrated
flow come last.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import ufl
from ufl.algorithms import expand_derivatives
from ufl.algorithms.analysis import extract_constants
from ufl.core.expr import Expr

from geobayes.arrays import Array

ICE_DENSITY = 910.0  # kg/m^3, by default
SEA_WATER_DENSITY = 1028.0  # kg/m^3
GRAVITY = 9.81  # m/s^2
# Added to the square of a strain rate in 1/a, or of a speed in m/a. It keeps a power law finite at
# rest; a larger one softens slow ice.
FLOOR = 1e-12
# An uncertain Glen exponent leaves the strain rate at this stress unchanged, in Pa.
PIVOT_STRESS = 1e5
# Added to the effective pressure, in Pa, so that a law with a limit stays smooth at flotation.
LEAST_PRESSURE = 1.0
SECONDS_A_YEAR = 365.25 * 86400

# Of the speed and beta; and of the effective pressure, if it has an argument of that name.
type SlidingLaw = Callable[..., Expr]
type FlowLaw = Callable[[Expr, Expr, Expr | float], Expr]


def linear_sliding(speed: Expr, beta: Expr) -> Expr:
    """The default sliding law: tau = exp(beta) u.

    Args:
        speed: u, the speed along the bed, in m/a. It is above zero.
        beta: The natural logarithm of the drag coefficient in Pa a/m.

    Returns:
        tau, the drag in Pa. It acts against the sliding, and must not fall as u rises.
    """
    return ufl.exp(beta) * speed


def weertman_sliding(
    speed: Expr, beta: Expr, *, m: float = 3, reference_speed: float = 100
) -> Expr:
    """W = exp(beta) u0 (u / u0)^(1/m). At the reference speed u0, in m/a, it is the linear law."""
    if m == 1:
        return linear_sliding(speed, beta)
    return ufl.exp(beta) * reference_speed * (speed / reference_speed) ** (1 / m)


def budd_sliding(speed: Expr, beta: Expr, effective_pressure: Expr, **weertman: float) -> Expr:
    """tau = W N / (1 MPa), with Weertman's drag W and the effective pressure N in Pa."""
    return weertman_sliding(speed, beta, **weertman) * effective_pressure / 1e6


def coulomb_sliding(
    speed: Expr,
    beta: Expr,
    effective_pressure: Expr,
    *,
    limit: float = 0.5,
    m: float = 3,
    reference_speed: float = 100,
) -> Expr:
    """tau = W / (1 + (W / (C N))^m)^(1/m): Weertman's drag W, up to the `limit` C times N."""
    drag = weertman_sliding(speed, beta, m=m, reference_speed=reference_speed)
    return drag / (1 + (drag / (limit * (effective_pressure + LEAST_PRESSURE))) ** m) ** (1 / m)


def at_pressure(law: SlidingLaw, effective_pressure: Expr) -> SlidingLaw:
    """The law as a function of the speed and beta alone."""
    if not needs_pressure(law):
        return law
    return functools.partial(law, effective_pressure=effective_pressure)


def needs_pressure(law: SlidingLaw) -> bool:
    return "effective_pressure" in inspect.signature(law).parameters


def rate_factor_at(celsius: Array) -> Array:
    """A for n = 3, in Pa^-3 / a, at a temperature relative to the melting point.

    It follows Arrhenius's law, with the values that Cuffey and Paterson's Physics of Glaciers
    recommends: 3.5e-25 Pa^-3 / s at -10 degrees, and 60 kJ/mol below that and 115 above.
    """
    energy = np.where(celsius < -10, 60e3, 115e3)
    return (
        3.5e-25 * SECONDS_A_YEAR * np.exp(-energy / 8.314 * (1 / (273.15 + celsius) - 1 / 263.15))
    )


def glen_flow(strain_rate: Expr, log_rate_factor: Expr, n: Expr | float) -> Expr:
    """The default flow law, Glen's: eta = A^(-1/n) e^((1 - n)/n) / 2.

    Args:
        strain_rate: e = sqrt(D:D / 2), in 1/a. It is above zero.
        log_rate_factor: The natural logarithm of A in Pa^-n / a.
        n: The exponent. It is a plain number if it is fixed at 1.

    Returns:
        eta, the viscosity in Pa a. The stress, 2 eta e, must rise with e.
    """
    if isinstance(n, int | float) and n == 1:
        return ufl.exp(-log_rate_factor) / 2
    return ufl.exp((-log_rate_factor + (1 - n) * ufl.ln(strain_rate)) / n) / 2


def pivoted_log_rate_factor(log_rate_factor: Expr, n_change: Expr) -> Expr:
    """ln A for the exponent n + n_change, such that A stress^n stays the same at the pivot."""
    return log_rate_factor - n_change * ufl.ln(PIVOT_STRESS)


def magnitude(value: Expr) -> Expr:
    """Of a number, a vector or a tensor, kept just above zero."""
    return ufl.sqrt(ufl.inner(value, value) + FLOOR)


def strain_rate(u: Expr) -> Expr:
    return ufl.sym(ufl.grad(u))


def effective_strain_rate(u: Expr) -> Expr:
    return invariant(strain_rate(u))


def invariant(rate: Expr) -> Expr:
    """e = sqrt(D:D / 2) of a strain rate D, kept just above zero."""
    return ufl.sqrt(ufl.inner(rate, rate) / 2 + FLOOR)


def internal_stress(u: Expr, p: Expr, v: Expr, eta: Expr) -> Expr:
    return 2 * eta * ufl.inner(strain_rate(u), strain_rate(v)) - p * ufl.div(v)


def incompressibility(u: Expr, q: Expr) -> Expr:
    return -q * ufl.div(u)


def weight(v: Expr, density: Expr) -> Expr:
    return density * GRAVITY * v[len(v) - 1]


def drag_over_speed(law: SlidingLaw, sliding: Expr, beta: Expr) -> Expr:
    """tau / u in Pa a/m, for this sliding velocity or speed."""
    # UFL does not cancel u / u, and so would take a linear law for a nonlinear one.
    any_speed = ufl.Constant(ufl.domain.extract_unique_domain(sliding))
    slope = _slope(lambda speed: law(speed, beta), any_speed)
    if any_speed not in extract_constants(slope) and law(ufl.zero(), beta) == 0:
        return slope
    return law(magnitude(sliding), beta) / magnitude(sliding)


def _slope(function: Callable[[Expr], Expr], at: Expr) -> Expr:
    variable = ufl.variable(at)
    return expand_derivatives(ufl.diff(ufl.as_ufl(function(variable)), variable))


def basal_drag(u: Expr, v: Expr, normal: Expr, law: SlidingLaw, beta: Expr) -> Expr:
    """The traction along the bed has the size that the law gives, and opposes the sliding."""
    sliding = u - ufl.dot(u, normal) * normal
    return drag_over_speed(law, sliding, beta) * ufl.dot(sliding, v)


def sealed_base(u: Expr, p: Expr, v: Expr, q: Expr, normal: Expr) -> Expr:
    """Zero on a smooth base. On flat triangles, it keeps the pressure from pushing still ice."""
    return p * ufl.dot(v, normal) + q * ufl.dot(u, normal)


def wall_drag(u: Expr, v: Expr, width: Expr, viscosity: Callable[[Expr], Expr]) -> Expr:
    """What the walls of a valley do to the ice on its centre line, as a force on each m^3.

    The shear stress rises evenly from the centre to the walls, where the ice sticks. A power law
    then gives a strain rate at the walls of (n + 1) u / width. Here n is the flow law's own
    exponent, d ln(strain rate) / d ln(stress), at the mean strain rate u / width.
    """
    mean = magnitude(u / width)
    n = 1 / (1 + mean * _slope(viscosity, mean) / viscosity(mean))
    at_wall = (n + 1) * u / width
    stress = 2 * viscosity(magnitude(at_wall)) * at_wall
    return ufl.dot(stress, v) / (width / 2)


def hydrostatic_load(v: Expr, density: Expr, level: Expr, z: Expr, normal: Expr) -> Expr:
    """The pressure on a face of ice or water that stands up to `level` beyond it."""
    return density * GRAVITY * ufl.max_value(level - z, 0) * ufl.dot(v, normal)


# Depth-integrated flow (Dias dos Santos, Morlighem and Brinkerhoff, 2022, The Cryosphere 16, 179).
# Vectors are horizontal, and fields depend on x and y alone. With the depth as a share zeta of the
# thickness, the velocity is u = u_b + u_s (1 - zeta^(n+1)): sliding, plus the shear of a slab.


def shear_profile[T: (Expr, Array)](zeta: T, n: Expr | float) -> T:
    """The share of u_s that the ice has at this depth."""
    return 1 - zeta ** (n + 1)


@dataclass(frozen=True)
class Column:
    """A velocity, or a test function, through the thickness.

    Attributes:
        sliding: u_b, the velocity of the base, in m/a.
        shear: u_s, by which the surface is faster.
        surface: Its elevation s, in m.
        thickness: H, in m.
        n: The exponent of the profile.
    """

    sliding: Expr
    shear: Expr
    surface: Expr
    thickness: Expr
    n: Expr | float

    def at(self, zeta: Expr | float) -> Expr:
        return self.sliding + shear_profile(zeta, self.n) * self.shear

    def strain_rate(self, zeta: float) -> Expr:
        """Blatter and Pattyn's D, in 1/a: w changes only with z, and so that div u = 0."""
        by_z = (self.n + 1) * zeta**self.n * self.shear / self.thickness
        # A gradient along a layer has a part that is due to the layer's slope.
        along = ufl.grad(self.sliding) + shear_profile(zeta, self.n) * ufl.grad(self.shear)
        slope = ufl.grad(self.surface) - zeta * ufl.grad(self.thickness)
        level, axes = ufl.sym(along - ufl.outer(by_z, slope)), range(len(by_z))
        rows = [[*(level[i, j] for j in axes), by_z[i] / 2] for i in axes]
        return ufl.as_matrix([*rows, [*(by_z[j] / 2 for j in axes), -ufl.tr(level)]])

    def along_base(self) -> tuple[Expr, Expr]:
        """The sliding velocity with its vertical part; and the base's area over that on the map."""
        slope = ufl.grad(self.surface) - ufl.grad(self.thickness)
        velocity = ufl.as_vector([*self.sliding, ufl.dot(self.sliding, slope)])
        return velocity, ufl.sqrt(1 + ufl.dot(slope, slope))


def layer_stress(u: Column, v: Column, zeta: float, viscosity: Callable[[Expr], Expr]) -> Expr:
    """2 eta D(u) : D(v), for each m^3 at this depth."""
    rate = u.strain_rate(zeta)
    return 2 * viscosity(invariant(rate)) * ufl.inner(rate, v.strain_rate(zeta))


def driving_force(v: Column, zeta: float, density: Expr) -> Expr:
    """rho g grad(s) . v, for each m^3: the gradient of the pressure of the ice above."""
    return density * GRAVITY * ufl.dot(ufl.grad(v.surface), v.at(zeta))


def column_drag(u: Column, v: Column, law: SlidingLaw, beta: Expr) -> Expr:
    """As `basal_drag`, but for each m^2 of the map."""
    sliding, area = u.along_base()
    return drag_over_speed(law, sliding, beta) * ufl.dot(sliding, v.along_base()[0]) * area


def face_load(v: Column, share: float, density: Expr, level: Expr, normal: Expr) -> Expr:
    """`hydrostatic_load` at this share of the way down a face's wet part, times that part's height.

    Its mean over the shares from 0 to 1 is the load on each metre of the face's length.
    """
    base = v.surface - v.thickness
    wet = ufl.max_value(ufl.min_value(level, v.surface) - base, 0)
    z = base + (1 - share) * wet
    zeta = 1 - (1 - share) * wet / (v.thickness + FLOOR)  # a face may thin to nothing
    return wet * hydrostatic_load(v.at(zeta), density, level, z, normal)
