import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geobayes import InputError
from geobayes.app import tables
from geobayes.app.results import write_table
from geobayes.app.tables import Table
from support import read_csv

UNITS = {"x": "m", "vx": "m/a", "sigma": "m/a"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = Table.read(path, UNITS, ["x"])
        return np.column_stack([table.numbers(name) for name in UNITS if name in table])

    return read


@given(
    rows=st.lists(st.lists(st.floats(-9e3, 1e7), min_size=3, max_size=3), max_size=6),
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    header=st.sampled_from(
        ["x|vx|sigma", "X|VX|Sigma", "x (m)|vx [m/yr]|sigma (m a-1)", "# x|vx|sigma"]
    ),
    above=st.sampled_from(
        ["", "\ufeff", "Survey of 2019\n\n", "vx and sigma along x, from GPS\n", "# x\n"]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    between=st.sampled_from(["", "\n", "# a note, with commas\n"]),
    order=st.permutations(range(3)),
    decimal_comma=st.booleans(),
    quoted=st.booleans(),
)
def test_every_ordinary_spelling_gives_the_same_numbers(
    read, rows, separator, header, above, newline, between, order, decimal_comma, quoted
):
    rows = [[0.5, -2.25, 1e-7], *rows]

    def cell(value):
        text = repr(value).replace(".", ",") if decimal_comma else repr(value)
        return f'"{text}"' if quoted or (decimal_comma and "," in separator) else text

    titles = header.removeprefix("# ").split("|")
    lines = ["# " * header.startswith("#") + separator.join(titles[i] for i in order)]
    lines += [between + separator.join(cell(row[i]) for i in order) for row in rows]
    assert np.array_equal(read((above + "\n".join(lines)).replace("\n", newline)), rows)


@given(st.text(alphabet='xv,;" \t\n\r.019e-#()\0', max_size=60))
def test_any_text_is_read_or_refused_by_name(read, text):
    try:
        assert read("x,vx\n" + text).ndim == 2
    except InputError as error:
        assert "table.csv" in str(error)


@pytest.mark.parametrize(
    "fill", ["", "NaN", "nan", "NA", "#N/A", "-9999", "-9999.0", "1e30", "1.00000002E+30"]
)
def test_fill_values_are_missing(read, fill):
    np.testing.assert_array_equal(read(f"vx,x\n{fill},1\n3,2\n"), [[1, np.nan], [2, 3]])


@pytest.mark.parametrize(
    "text",
    [
        'x,vx\n"1,250.5","2,000"\n',
        "x;vx\n1.250,5;2.000\n",
        "x;vx\n1\xa0250,5;2 000\n",
        "x,vx\nm,[m/a]\n1250.5,2e3\n",
        "x,vx\n#7,3\n1250.5,2e3\n",
        "site,x,vx\n#7,1250.5,2e3\n#A,1,2\n",
    ],
)
def test_grouped_thousands_rows_of_units_and_rows_commented_out(read, text):
    assert read(text).tolist() == [[1250.5, 2000]]


def test_a_spreadsheets_empty_rows_and_columns_and_other_columns(read):
    text = 'Glacier A;;;;\n;;;;\n;site;x;vx;\n;"a;b";1;2;\n;;;;\n;#2;3;\N{MINUS SIGN}4\n'
    assert read(text).tolist() == [[1, 2], [3, -4]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("1,2\n3,4\n", "no header"),
        ("x,vx\n", "no rows"),
        ("distance,vx\n1,2\n", "line 1: no column is named x"),
        ("x,vx,VX\n1,2,3\n", "two columns are named vx"),
        ("x,vx (m/d)\n1,2\n", "must be in m/a"),
        ("x [km],vx\n1,2\n", "must be in m"),
        ("x,vx\n1,2\n\n2,fast\n", "line 4: vx = 'fast' is not a number"),
        ("x,vx\nkm,m/a\n1,2\n", "line 2: .*must be in m"),
        ("x,vx\n#DIV/0!,2\n", "line 2: x = '#DIV/0!'"),
        ("site,x\nA,1\nTotal,1\n", "line 3: .*is a summary"),
        ("x,vx\n1,inf\n", "line 2: vx = 'inf'"),
        ("x,vx\n1,2,5\n", "line 2: has 3 cells.*decimal commas"),
        ("x vx sigma\n1 2\n", "line 2: has 2 cells"),
        ("x;vx\n1,250;2\n", "line 2: .*decimals or thousands"),
        ("x;vx\n1.250;2,5\n", "line 2: .*decimals or thousands"),
        ('x,vx,site\n1,2,"A\n3,4,B\n', "line 2: .*quote"),
        ("x,vx\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(content)


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_MEGABYTES", 0.001)
    with pytest.raises(InputError, match="over the limit"):
        read("x,vx\n" + "1,2\n" * 300)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "out.csv", {"=name": ["=1+1", "@A1", "-2+3", "-2.5", "a,b", "007"]})
    assert read_csv(tmp_path / "out.csv") == {
        "'=name": ["'=1+1", "'@A1", "'-2+3", "-2.5", "a,b", "007"]
    }
