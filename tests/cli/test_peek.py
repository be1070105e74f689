import json
from pathlib import Path

CONTENT = """Run 7
site;day;conc;share;count
;;mg/L;;
Süd;30.05.2025;1,5;2%;1.234
Nord;01.06.2025;;3%;2.345
Süd;02.06.2025;4,25;#DIV/0!;3.456
"""


def test_peek_shows_columns_and_decisions(shell):
    Path("run.csv").write_text(CONTENT, encoding="cp1252")
    text = shell("peek", "run.csv")
    assert "3 rows, 5 columns" in text and "2025-05-30 to 2025-06-02" in text
    assert "semicolons" in text and "header is on line 2" in text and "comma in 'conc'" in text
    site, _, conc, share, count = json.loads(shell("peek", "run.csv", "--json"))["columns"]
    assert (site["type"], sorted(site["levels"])) == ("category", ["Nord", "Süd"])
    assert conc == {
        "name": "conc",
        "type": "number",
        "unit": "mg/L",
        "gaps": 1,
        "range": [1.5, 4.25],
    }
    assert (share["range"], share["gaps"]) == ([0.02, 0.03], 1)
    assert count["type"] == "unreadable" and "--decimal" in count["problem"]


def test_a_fault_in_the_records_is_an_error(shell):
    Path("cut.csv").write_text("x,y\n1,2\n3\n4,5\n")
    assert "1 field for 2 columns" in shell("peek", "cut.csv", status=2)


def test_a_fit_says_what_was_done_to_the_file(outcome_of):
    Path("bare.csv").write_text("1,2\n2,4\n3,7\n")
    assert "Note: The file has no header" in outcome_of("ols", "x1 ~ x0", "bare.csv").err
    assert outcome_of("ols", "x1 ~ x0", "bare.csv", "--header-rows", "1").status == 2


def test_predict_says_what_it_left_out(shell, outcome_of):
    Path("rows.csv").write_text("x,y\ns,V\n1,2\n2,4\n3,7\nTotal,13\n")
    shell("ols", "y ~ x", "rows.csv", "--save", "model.json")
    _, out, err = outcome_of("predict", "model.json", "rows.csv")
    assert len(out.splitlines()) == 4 and "ends after 3 rows" in err


def test_a_value_may_start_with_a_minus_and_may_not_be_left_out(shell):
    Path("coded.csv").write_text("x,y\n1,2\n2,-999\n3,5\n")
    assert "2 to 5" in shell("peek", "coded.csv", "--na", "-999")
    assert "requires an argument" in shell("peek", "coded.csv", "--na", status=2)
