"""What `solve` and `evaluate` say of a known model under each criterion."""

import numpy as np
import pytest

import dualmdp as dm
from tests.test_constrained_criteria import table

BOG = {"path": {"stray": ("bog", 1, 0), "home": (None, 0, 0)}, "bog": {"sink": ("bog", -1, 0)}}


@pytest.mark.parametrize("options", [{}, {"rtol": 0.01}, {"rtol": 1e-12}, {"tolerance": 0}])
def test_an_endless_loss_is_named_and_leaves_no_nan(options):
    result = dm.solve(table(BOG), discount=1, start="bog", **options)
    assert (result.status, result.certificate.value_interval) == ("solved", (-np.inf, -np.inf))
    assert result.certificate.regret == 0 and "state 'bog', no policy avoids" in result.notes[0]


def test_a_policy_that_loses_for_ever_has_an_infinite_regret():
    result = dm.evaluate({"path": "stray", "bog": "sink"}, table(BOG), discount=1)
    assert (result.start_value, result.certificate.regret) == (-np.inf, np.inf)
    assert "states 'path', 'bog', the policy risks" in result.notes[0]


@pytest.mark.parametrize("criterion", [{"discount": 1}, {"horizon": 2}, {"discount": 0.9}], ids=str)
def test_terminal_rewards_are_refused_where_they_change_the_policy(criterion):
    def model(prize):
        """State 0 waits for free, or pays 1 to reach the terminal state 1."""
        P = [np.eye(2), [[0, 1], [0, 1]]]
        return dm.Model.from_arrays(P, rewards=[[0, -1], [prize, prize]], terminal=[1], axes="asn")

    assert dm.solve(model(0.5), **criterion).start_value == 0
    with pytest.raises(dm.InputError, match="best action in state 0 depends"):
        dm.solve(model(10), **criterion)


@pytest.mark.parametrize("criterion", [{"discount": 1}, {"horizon": 2}, {"average": True}], ids=str)
def test_the_gaps_of_the_paper_are_only_for_a_discount(criterion):
    model = table({"home": {"wait": ("home", 0, 0)}})
    with pytest.raises(dm.InputError, match="only for a discount below 1"):
        dm.action_gap(model, **criterion)
    with pytest.raises(dm.InputError, match="only for a discount below 1"):
        dm.duality_gap(dm.solve(model, **criterion), model)
