import pytest
import z3

from kvspec.solver.edits import Edit
from kvspec.solver.nearest import nearest
from kvspec.solver.prover import prove, smallest_counterexample, smtlib
from kvspec.solver.symbolic import assume
from kvspec.solver.theorem import premises_of
from kvspec.spec.arithmetic import round_down


def rounds_down(position, unit):
    assume(unit >= 1)
    return position - unit < round_down(position, unit) <= position


def is_never_1000(x):
    if x == 1000:
        return False
    return min(x, 5) <= 5


def divides_by_anything(x, y):
    return x // y * y <= x


def assumes_too_much(x):
    assume(x > 1, x < 1)
    return False


def sums_no_three_cubes(x, y, z):
    return x * x * x + y * y * y + z * z * z != 33


def test_a_true_claim_is_proved_with_a_witness_and_its_premises():
    proof = prove(rounds_down, 30)
    assert proof.verdict == "proved"
    assert proof.witness["unit"] >= 1
    assert premises_of(rounds_down) == ["unit >= 1"]


def test_a_branch_on_equality_is_followed_both_ways():
    assert prove(is_never_1000, 30).counterexample == {"x": 1000}


def test_a_divisor_must_be_shown_positive():
    assert prove(divides_by_anything, 30).counterexample["y"] <= 0


def test_premises_that_cannot_hold_prove_nothing():
    assert prove(assumes_too_much, 30).verdict == "vacuous"


def test_a_timeout_is_unknown():
    assert prove(sums_no_three_cubes, 0.3).verdict == "unknown"


def test_floats_are_refused():
    with pytest.raises(TypeError):
        prove(lambda x: x * 0.5 <= x, 30)


def test_an_edit_reaches_every_caller_and_is_undone():
    with Edit(round_down, "* unit", "* unit + 1").applied():
        proof = prove(rounds_down, 30)
    assert proof.verdict == "refuted"
    assert round_down(5, 2) == 4
    last = z3.Solver()
    last.from_string(smtlib(proof).split("(reset)")[-1])
    assert last.check() == z3.sat


def test_preferred_values_are_kept_where_they_admit_a_counterexample():
    values = smallest_counterexample(lambda x, y: x + y < 10 or y != 3, [{"y": 2}, {"y": 3}], 30)
    assert values["y"] == 3
    assert 7 <= values["x"] <= 8


def test_the_optimiser_finds_the_nearest_value_and_prefers_the_larger():
    assert nearest(lambda value: value // 544 >= 1, 512, 1, 2**20) == 544
    assert nearest(lambda value: value != 8, 8, 1, 99) == 9
    assert nearest(lambda value: value > 99, 8, 1, 99) is None
