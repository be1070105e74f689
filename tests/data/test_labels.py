import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize(
    "values",
    [
        ["500", "1K", "2K", "1K", "5K"],
        ["1K", "2M", "1K", "3B", "2M"],
    ],
)
def test_amounts_with_a_suffix_are_not_taken_as_a_category(tmp_path, values):
    data, path = {"x": values, "y": [1, 2, 3, 4, 6]}, tmp_path / "data.csv"
    path.write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(*data.values(), strict=True)))
    for source in (data, path):
        with pytest.raises(lw.InputError, match=r"'x' .*numbers, but .*1K.*C\(x\)"):
            lw.ols("y ~ x", source)
        assert len(lw.ols("y ~ C(x)", source).names) == len(set(values))


def test_a_unit_is_read_from_a_file_and_refused_in_memory(tmp_path):
    data = pd.DataFrame({"x": ["0", "5 kg", "10 kg", "5 kg", "10 kg"], "y": [1, 2, 3, 4, 6]})
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert lw.ols("y ~ x", path)["x"] == lw.ols([0, 5, 10, 5, 10], data.y).slopes[0]
    with pytest.raises(lw.InputError, match=r"'x' .*numbers, but .*5 kg.*C\(x\)"):
        lw.ols("y ~ x", data)
    for source in (data, path):
        assert len(lw.ols("y ~ C(x)", source).names) == 3


@pytest.mark.parametrize("codes", [["1", "2a", "2b"], ["1B", "2B", "3B"], ["1M", "3M", "1Y"]])
def test_codes_that_start_with_a_digit_are_a_category(codes):
    fit = lw.ols("y ~ g", {"g": codes * 2, "y": [1, 2, 3, 3, 4, 5]})
    assert_allclose(fit.predict({"g": codes}), [2, 3, 4])


def test_a_number_matches_the_one_level_that_spells_it():
    fit = lw.ols("y ~ C(g)", {"g": ["01", "02", "002"] * 2, "y": [1, 2, 3, 3, 4, 5]})
    assert_allclose(fit.predict({"g": [1]}), [2])
    for unseen in (2, "1"):
        with pytest.raises(lw.InputError, match="not one of the model's levels"):
            fit.predict({"g": [unseen]})
