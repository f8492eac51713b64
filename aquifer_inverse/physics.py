"""Flow of groundwater, in metres and days. In each layer,

    S du/dt - div(T grad u) + (u - leakage_head) / leakage_resistance
        = recharge - evaporation - wells + the flow from the layers above and below

Each term is a function that returns its integrand in the weak form: an outflow of water, times the
test function v. A term asks for what it needs by the names of its arguments:

    head, rate      u in m, and du/dt in m/d
    v, x, time      the test function, the position in m, and the time in d
    any quantity    of PROPERTIES or HEADS, or one of your own in `Site.values`

Under a true water table, `thickness` is the `saturated_thickness`. A layer may be cut into
sub-layers: a term that asks for `thickness` then acts in each, and any other in the uppermost.

For a case file to give a new quantity, add it to PROPERTIES, `case/schema.py` and `case/priors.py`.

To change the equation, edit a term or add one to TERMS; or pass `terms` to a Site. It may be
nonlinear. The solvers add the wells' rates.
"""

import inspect
from collections.abc import Callable, Collection, Mapping

import ufl
from ufl.core.expr import Expr

from geobayes.errors import InputError

type Term = Callable[..., Expr]

# Quantities with one value in each cell, and those that are heads.
PROPERTIES = (
    "conductivity",  # m/d
    "thickness",  # m
    "specific_storage",  # 1/m
    "specific_yield",
    "leakage_resistance",  # d
    "recharge",  # m/d
    "evaporation",  # m/d
    "recharge_factor",
    "evaporation_factor",
    "anisotropy",  # the vertical conductivity over the horizontal
    "resistance",  # d, to the layer above
)
SIGNED = ("recharge", "evaporation")  # the others are positive
ONE_BY_DEFAULT = ("recharge_factor", "evaporation_factor", "anisotropy")
HEADS = ("initial_head", "leakage_head")
VARIABLES = ("head", "rate", "v", "x", "time")


def conduction(head: Expr, v: Expr, conductivity: Expr, thickness: Expr) -> Expr:
    """Darcy's law, with the transmissivity T = conductivity * thickness."""
    return conductivity * thickness * ufl.dot(ufl.grad(head), ufl.grad(v))


def elastic_storage(rate: Expr, v: Expr, specific_storage: Expr, thickness: Expr) -> Expr:
    """In a confined aquifer, S = specific_storage * thickness."""
    return specific_storage * thickness * rate * v


def drainage(rate: Expr, v: Expr, specific_yield: Expr) -> Expr:
    """Under a water table, S = specific_yield."""
    return specific_yield * rate * v


def leakage(head: Expr, v: Expr, leakage_resistance: Expr, leakage_head: Expr) -> Expr:
    """Through a layer that stores no water, to one whose head is fixed."""
    return (head - leakage_head) / leakage_resistance * v


def infiltration(v: Expr, recharge: Expr, recharge_factor: Expr) -> Expr:
    return -recharge_factor * recharge * v


def evaporation_loss(v: Expr, evaporation: Expr, evaporation_factor: Expr) -> Expr:
    """It does not depend on the depth of the water table."""
    return evaporation_factor * evaporation * v


# Each with its line in the water budget, which several may share. One is left out if the aquifer
# lacks any of the PROPERTIES that it asks for.
TERMS: list[tuple[str, Term]] = [
    ("conduction", conduction),
    ("recharge", infiltration),
    ("evaporation", evaporation_loss),
    ("leakage", leakage),
    ("storage", elastic_storage),
    ("storage", drainage),
]


def ramp(x: Expr, width: Expr | float) -> Expr:
    """max(x, 0), with its corner rounded from -width to width for Newton's method."""
    within = ufl.min_value(ufl.max_value(x, -width), width)
    return (within + width) ** 2 / (4 * width) + ufl.max_value(x - width, 0)


def saturated_thickness(head: Expr, top: Expr, bottom: Expr, least: Expr, width: Expr) -> Expr:
    """min(head, top) - bottom. A dry layer keeps the `least`, so that its head has a value."""
    wet = least + ramp(head - bottom - least, ufl.max_value(width, least))
    return wet - ramp(head - top, width)


def sublayer_thickness(saturated: Expr, at_rest: Expr, upper: Expr, lower: Expr) -> Expr:
    """Of one that lies from the share `upper` of a layer's thickness `at_rest`, to `lower`.

    A falling water table pushes the sub-layers ahead of it, so that the upper ones thin first.
    """
    fall = 1 - saturated / at_rest

    def depth(share: Expr) -> Expr:
        power = share**4 + ufl.max_value(fall, 0) ** 4 * (1 - share**4)
        return ufl.conditional(share > 0, ufl.sqrt(ufl.sqrt(power)), fall)

    return at_rest * (depth(lower) - depth(upper))


def water_table(head: Expr, top: Expr, bottom: Expr, width: Expr) -> Expr:
    """The head, held within the layer. Where it can leave it, `drainage` takes the rate of this."""
    return head - ramp(head - top, width) + ramp(bottom - head, width)


# The terms between two heads. In each, `head` and `v` are the differences between the two.


def through_aquitard(head: Expr, v: Expr, resistance: Expr) -> Expr:
    """From one layer to the next. What lies between them stores no water."""
    return head / resistance * v


def vertical_conduction(
    head: Expr, v: Expr, conductivity: Expr, anisotropy: Expr, thickness: Expr
) -> Expr:
    """Darcy's law from one sub-layer to the next, which is a `thickness` away."""
    return anisotropy * conductivity / thickness * head * v


SKIN_ROUNDING = 1e-3  # a screen with no skin has this much, so that its conductance is finite


def through_screen(head: Expr, v: Expr, conductivity: Expr, thickness: Expr, skin: Expr) -> Expr:
    """From a well to the aquifer at its wall, over a `thickness` of screen, in m^3/d."""
    return 2 * ufl.pi * conductivity * thickness / _smooth_positive(skin) * head * v


def past_the_wall(
    head: Expr, v: Expr, conductivity: Expr, thickness: Expr, skin: Expr, reach: Expr
) -> Expr:
    """A negative skin, as a shortcut from the well to a ring at exp(reach) times its radius.

    With the way through the screen, its resistance is then skin + reach, as in Thiem's formula.
    """
    shortcut = 1 / _smooth_positive(skin + reach) - 1 / _smooth_positive(
        _smooth_positive(skin) + reach
    )
    return 2 * ufl.pi * conductivity * thickness * shortcut * head * v


def _smooth_positive(x: Expr) -> Expr:
    return SKIN_ROUNDING + (x + ufl.sqrt(x**2 + SKIN_ROUNDING**2)) / 2


def casing_storage(rate: Expr, v: Expr, casing_radius: Expr) -> Expr:
    """In a well, in m^3/d."""
    return ufl.pi * casing_radius**2 * rate * v


# Each with its line in the water budget, and the part of the model that it acts in.
CONNECTIONS: list[tuple[str, str, Term]] = [
    ("conduction", "aquitard", through_aquitard),
    ("conduction", "gap", vertical_conduction),
    ("conduction", "screen", through_screen),
    ("conduction", "shortcut", past_the_wall),
    ("storage in wells", "casing", casing_storage),
]

BED_ROUNDING = 0.005  # m; see `ramp`


def river(head: Expr, v: Expr, stage: Expr, conductance: Expr, bottom: Expr | None = None) -> Expr:
    """Along a river: the flow through its bed, in m^2/d. The conductance is in m/d.

    A head below the bed's `bottom` draws no more water than one at it.
    """
    if bottom is not None:
        head += ramp(bottom - head, BED_ROUNDING)
    return conductance * (head - stage) * v


def drain(head: Expr, v: Expr, elevation: Expr, conductance: Expr) -> Expr:
    """Along a drain, which only takes water."""
    return conductance * ramp(head - elevation, BED_ROUNDING) * v


def given_flux(v: Expr, inflow: Expr) -> Expr:
    """Along an edge with an inflow in m^2/d."""
    return -inflow * v


def arguments(term: Term) -> list[str]:
    """The names that a term asks for."""
    parameters = inspect.signature(term).parameters.values()
    return [p.name for p in parameters if p.default is p.empty]


def own_quantities(own: Mapping[str, Term]) -> list[str]:
    """Those that TERMS or a site's `own` terms ask for, beyond PROPERTIES and HEADS."""
    asked = [name for _, term in (*TERMS, *own.items()) for name in arguments(term)]
    return [name for name in dict.fromkeys(asked) if name not in (*VARIABLES, *PROPERTIES, *HEADS)]


def terms(known: Collection[str], own: Mapping[str, Term]) -> list[tuple[str, Term]]:
    """Those of TERMS that the `known` quantities allow; and a site's `own`, which replace ours."""
    available = {*known, *VARIABLES, *ONE_BY_DEFAULT, "leakage_head"}  # or the initial head
    optional = set(PROPERTIES) - available
    chosen = [
        (n, term) for n, term in TERMS if n not in own and optional.isdisjoint(arguments(term))
    ]
    chosen += own.items()
    for name, term in chosen:
        if missing := [argument for argument in arguments(term) if argument not in available]:
            raise InputError(f"terms[{name!r}]: needs {missing[0]}. Give it a value, or a prior.")
    return chosen
