"""The answer belongs to the problem, and not to how it was written down."""

import numpy as np
import pandas as pd
import pytest

import dualmdp as dm

STATES, ACTIONS = 12, 3


def random_table(seed):
    rng = np.random.default_rng(seed)
    rows = [
        (state, action, after, chance, rng.normal())
        for state, action in np.ndindex(STATES, ACTIONS)
        for after, chance in zip(rng.permutation(STATES)[:3], rng.dirichlet([1] * 3), strict=True)
    ]
    return pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])


@pytest.mark.parametrize("seed", range(5))
def test_other_labels_in_another_order(seed):
    table, rng = random_table(seed), np.random.default_rng(seed)
    states = dict(enumerate(f"é{number}" for number in rng.permutation(STATES)))
    actions = dict(enumerate(rng.permutation(["NA", "007", "go"]).tolist()))
    renamed = table.sample(frac=1, random_state=seed).assign(
        state=table.state.map(states),
        next_state=table.next_state.map(states),
        action=table.action.map(actions),
    )
    plain, other = (dm.solve(dm.read_model(t), discount=0.95) for t in (table, renamed))
    for state, label in states.items():
        action = plain.policy[state]
        assert other.policy[label] == actions[action]
        assert other.value[label] == pytest.approx(plain.value[state], abs=1e-5)
        assert other.occupancy[label, actions[action]] == pytest.approx(
            plain.occupancy[state, action]
        )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit, offset", [(1e-12, 0), (1e12, 0), (-1, 0), (3, 100)])
def test_other_units_and_costs_for_rewards(seed, unit, offset):
    table = random_table(seed)
    changed = table.assign(reward=unit * table.reward + offset)
    if unit < 0:
        changed = changed.rename(columns={"reward": "cost"})
    plain, other = (dm.solve(dm.read_model(t), discount=0.95) for t in (table, changed))
    assert other.policy == plain.policy
    restored = (other.value.array - offset / 0.05) / unit
    assert restored == pytest.approx(plain.value.array, abs=1e-4)
