"""What the verdict suggests, when an aquifer's model does not fit its readings."""

from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.site import Site
from geobayes.report.advice import Suspects


def suspects(case: AquiferCase, site: Site, unbounded: bool) -> Suspects:
    causes = []
    if case.given("specific_yield"):
        if not (case.given("specific_storage") or site.steady):
            causes.append("delayed yield (specific_storage, beside specific_yield)")
    elif not (case.given("leakage_resistance") or site.steady):
        causes.append("leakage (aquifer.leakage_resistance)")
    if any(well.radius and not (well.casing or well.skin) for well in site.wells):
        causes.append("storage or losses in a well (casing_radius, skin)")
    has_field = any(not spread.is_single for spread in case.spreads("conductivity"))
    causes.append("layers" if has_field else "a conductivity that varies (a range for its prior)")
    causes.append("a boundary" if unbounded else "a wrong boundary")
    causes.append("a wrong rate" if site.wells else "a wrong recharge")
    sign = "Check the sign of the readings, and of the boundaries' values."
    if site.wells:
        sign = (
            "Check the sign of the wells' rate, which is positive for extraction; and that of "
            "the readings, since drawdown is positive where the head falls."
        )
    return Suspects(f"{', '.join(causes)} or a drifting sensor", sign)
