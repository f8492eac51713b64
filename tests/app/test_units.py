import pytest
from hypothesis import given
from hypothesis import strategies as st

from geobayes import InputError
from geobayes.app import units

YEAR, GALLON, FOOT = 365.25, 3.785411784e-3, 0.3048


@pytest.mark.parametrize(
    ("text", "wanted", "expected"),
    [
        ("12 L/s", "m3/d", 1036.8),
        ("12l/s", "m3/d", 1036.8),
        ("12 l s-1", "m3/d", 1036.8),
        ("2 m³/h", "m3/d", 48),
        ("2 M3/H", "m3/d", 48),
        ("2 m^3 per hour", "m3/d", 48),
        ("2 ML/d", "m3/d", 2000),
        ("-100 gpm", "m3/d", -100 * 1440 * GALLON),
        ("1 cfs", "m3/d", 86400 * FOOT**3),
        ("1 gpd/ft2", "m/d", GALLON / FOOT**2),
        ("1e-4 m/s", "m/d", 8.64),
        ("1E-4 ms-1", "m/d", 8.64),
        ("200 mm/yr", "m/d", 0.2 / YEAR),
        ("1 m d⁻¹", "m/a", YEAR),
        ("1 m.d-1", "m/a", YEAR),
        ("1 km/y", "m/a", 1000),
        ("1 meter/year", "m/a", 1),
        ("1 ma^-1", "m/a", 1),
        ("3 MM", "m", 0.003),
        ("3 Mm", "m", 0.003),
        ("3 ft amsl", "m", 3 * FOOT),
        ("3 m NAP", "m", 3),
        ("3 m ü. NHN", "m", 3),
        ("90 mins", "d", 0.0625),
        ("2e-5 1/ft", "1/m", 2e-5 / FOOT),
        ("2e-5 /m", "1/m", 2e-5),
        ("2e-5 m-1", "1/m", 2e-5),
        ("15 %", "m/m", 0.15),
        ("2.4e-24 Pa^-3 s^-1", "Pa^-3/a", 2.4e-24 * 86400 * YEAR),
        ("75 MPa-3 a-1", "Pa^-3/a", 75e-18),
        ("1 1/(kPa s)", "Pa^-1/a", 86.4 * YEAR),
        ("1 kPa yr/m", "Pa a/m", 1000),
        ("1.028 g/cm3", "kg/m3", 1028),
    ],
)
def test_quantities(text, wanted, expected):
    assert units.convert(text, wanted) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("text", ["1e-4", "2*x", "1/x", "2 / y", "7 + sin(x)", "steady", "x"])
def test_formulas_are_not_quantities(text):
    assert units.convert(text, "m") == text


@pytest.mark.parametrize(
    ("text", "wanted", "message"),
    [
        ("12 L", "m3/d", "cannot be converted to m3/d"),
        ("5 m2/d", "m/d", "cannot be converted to m/d"),
        ("5 m", "d", "cannot be converted to d"),
        ("5 buckets/s", "m3/d", "not a known unit"),
        ("5 m**9**9**9", "m", "not a known unit"),
        ("5 m", "", "logarithm or a pure number"),
    ],
)
def test_wrong_units_are_refused(text, wanted, message):
    with pytest.raises(InputError, match=message):
        units.convert(text, wanted)


@given(st.text(alphabet="mdsaLk/*^-. ()0139%°e", max_size=12))
def test_any_text_is_a_unit_or_is_refused(text):
    try:
        assert units.factor(text, "m/d") != 0
    except InputError as error:
        assert "m/d" in str(error)
