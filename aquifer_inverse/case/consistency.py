"""That a case has what the equation needs, and nothing that it would ignore."""

from aquifer_inverse import physics
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.site import FROM_ABOVE
from geobayes import InputError

_TIMELY = ("specific_storage", "specific_yield", "initial_head")
_NEEDS = {
    "leakage_head": "leakage_resistance",
    "recharge_factor": "recharge",
    "evaporation_factor": "evaporation",
    "top": "bottom",
}


def check_quantities(case: AquiferCase) -> None:
    shared, *layers = case.scopes
    for name in ("thickness", "bottom", "top"):
        if layers and (given := shared.given(name)):
            raise InputError(f"{given[0]}: each layer has its own. Move it into [[layer]].")
    if (given := case.given("resistance", 0)) and (len(layers) < 2 or given[0].startswith("layer")):
        raise InputError(
            f"{given[0]}: no layer lies above this one. For leakage from a fixed head, give "
            "leakage_resistance."
        )
    for number in range(len(layers) or 1):
        _check_layer(case, number)
    if case.aquifer.steady and case.observations.correlation_time == "estimate":
        raise InputError("observations.correlation_time: a steady case has no times. Remove it.")
    for scope in case.scopes:
        is_stated = "initial_head" in scope.values.model_fields_set
        if scope.prior.initial_head and is_stated and scope.values.initial_head == "steady":
            raise InputError(
                f'{scope.key}.initial_head is "steady", but it also has a prior. Remove one.'
            )
    tables = {"model_error": case.model_error, **{s.prior_key: s.prior for s in case.scopes}}
    for table, keys in tables.items():
        for quantity in (
            q for q in (*physics.PROPERTIES, *physics.HEADS) if getattr(keys, q, None)
        ):
            needed = "bottom" if quantity == "thickness" and case.given("bottom") else quantity
            if quantity in physics.ONE_BY_DEFAULT:
                needed = _NEEDS.get(quantity, "conductivity")
            if not case.given(needed):
                raise InputError(
                    f"{table}.{quantity}: the aquifer has none to be uncertain of. Give it a value."
                )
            if quantity in _TIMELY and case.aquifer.steady:
                raise InputError(f"{table}.{quantity}: has no effect on a steady case. Remove it.")


def _check_layer(case: AquiferCase, number: int) -> None:
    own = case.scopes_of(number)[0]

    def has(quantity: str) -> bool:
        is_shared = number == 0 or quantity not in FROM_ABOVE
        if quantity == "specific_yield" and number:
            is_shared = has("bottom")
        return bool(case.given(quantity, number) if is_shared else own.given(quantity))

    if not has("conductivity"):
        raise InputError(f"{own.key}.conductivity is missing. Give it a value, or a prior.")
    if has("thickness") and (has("bottom") or has("top")):
        raise InputError(f"{own.key}: give a thickness; or a bottom, and perhaps a top. Not both.")
    if not (has("thickness") or has("bottom")):
        raise InputError(
            f"{own.key}.thickness is missing. Give it a value or a prior; or give bottom."
        )
    for quantity, needed in _NEEDS.items():
        if has(quantity) and not has(needed):
            raise InputError(f"{own.key}.{quantity} needs {needed}. Add it.")
    if number and not has("resistance"):
        raise InputError(
            f"{own.key}.resistance is missing. Give the days to the layer above: an aquitard's "
            "thickness over its conductivity; or with none, half of that for each layer, summed."
        )
    if number and has("specific_yield") and not has("bottom"):
        raise InputError(
            f"{own.key}.specific_yield: only a layer with a bottom can tell when it drains. Give "
            "every layer its bottom, or remove this."
        )
    if case.aquifer.steady or has("specific_storage"):
        return
    if number:
        raise InputError(f"{own.key}.specific_storage is missing. Give it a value, or a prior.")
    if not has("specific_yield"):
        raise InputError(
            f"{own.key}: give specific_storage, specific_yield or both; or set steady = true."
        )
