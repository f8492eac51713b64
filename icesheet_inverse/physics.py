"""Stokes flow of ice, in metres, years and pascals. The last coordinate is vertical.

    -div(2 eta D - p I) = rho g,    div u = 0,    D = sym grad u

Each term returns its integrand in the weak form, with test functions v and q.
"""

import ufl
from ufl.core.expr import Expr

ICE_DENSITY = 910.0  # kg/m^3
SEA_WATER_DENSITY = 1028.0  # kg/m^3
GRAVITY = 9.81  # m/s^2
# eps, in a^-2. It keeps the viscosity finite at rest; a larger one softens slow ice.
STRAIN_RATE_FLOOR = 1e-12
# An uncertain Glen exponent leaves the strain rate at this stress unchanged, in Pa.
PIVOT_STRESS = 1e5


def strain_rate(u: Expr) -> Expr:
    return ufl.sym(ufl.grad(u))


def viscosity(u: Expr, log_rate_factor: Expr, n: Expr | float) -> Expr:
    """Glen's law: eta = A^(-1/n) (D:D/2 + eps)^((1 - n)/(2n)) / 2."""
    return _glen(ufl.inner(strain_rate(u), strain_rate(u)) / 2, log_rate_factor, n)


def _glen(strain_rate_squared: Expr, log_rate_factor: Expr, n: Expr | float) -> Expr:
    if isinstance(n, int | float) and n == 1:
        return ufl.exp(-log_rate_factor) / 2
    squared = strain_rate_squared + STRAIN_RATE_FLOOR
    return ufl.exp((-log_rate_factor + (1 - n) / 2 * ufl.ln(squared)) / n) / 2


def pivoted_log_rate_factor(log_rate_factor: Expr, n_change: Expr) -> Expr:
    """ln A for the exponent n + n_change, such that A stress^n stays the same at the pivot."""
    return log_rate_factor - n_change * ufl.ln(PIVOT_STRESS)


def internal_stress(u: Expr, p: Expr, v: Expr, eta: Expr) -> Expr:
    return 2 * eta * ufl.inner(strain_rate(u), strain_rate(v)) - p * ufl.div(v)


def incompressibility(u: Expr, q: Expr) -> Expr:
    return -q * ufl.div(u)


def weight(v: Expr) -> Expr:
    return ICE_DENSITY * GRAVITY * v[len(v) - 1]


def basal_drag(u: Expr, v: Expr, coefficient: Expr, normal: Expr) -> Expr:
    """The traction along the bed is -coefficient times the sliding velocity."""
    sliding = u - ufl.dot(u, normal) * normal
    return coefficient * ufl.dot(sliding, v)


def sealed_base(u: Expr, p: Expr, v: Expr, q: Expr, normal: Expr) -> Expr:
    """Zero on a smooth base. On flat triangles, it keeps the pressure from pushing still ice."""
    return p * ufl.dot(v, normal) + q * ufl.dot(u, normal)


def wall_drag(u: Expr, v: Expr, width: Expr, log_rate_factor: Expr, n: Expr | float) -> Expr:
    """What the walls of a valley do to the ice on its centre line, as a force on each m^3.

    The shear stress rises evenly from the centre to the walls, where the ice sticks. Glen's law
    then gives a strain rate at the walls of (n + 1) u / width.
    """
    at_wall = (n + 1) * u / width
    stress = 2 * _glen(ufl.dot(at_wall, at_wall), log_rate_factor, n) * at_wall
    return ufl.dot(stress, v) / (width / 2)


def hydrostatic_load(v: Expr, density: Expr, level: Expr, z: Expr, normal: Expr) -> Expr:
    """The pressure on a face of ice or water that stands up to `level` beyond it."""
    return density * GRAVITY * ufl.max_value(level - z, 0) * ufl.dot(v, normal)
