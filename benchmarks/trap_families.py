"""The families of random traps. Each fills in the tables of one trap, and gives its *gaps*.

A site's gap is by how much its sure action is to be better than the risky one. A family that gives
None has set the rewards of its sure actions itself.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.trap_tables import AFTER, HOURS, REWARD, RISKY, SURE

SIZE = 100.0
"""What an event on a ring gains or loses."""

RINGS = (
    "rare loss",
    "rare gain",
    "rare move to a bad state",
    "rare move to a good state",
    "rare end",
    "common loss",
    "risk one step later",
    "both actions risky",
    "rare gain beside a loss",
)


class Family(NamedTuple):
    fill: Callable
    sizes: tuple[int, ...] = (1, 5, 10, 20)


def _probability(rng, rare):
    """A probability, and how far it is above a nearby multiple of a power of two.

    It is on, just off, or far from that multiple, where stratified replicates tend to agree.
    """
    cells = 2 ** rng.integers(5, 9) if rare else 2 ** rng.integers(2, 4)
    multiple = rng.choice([1, 1, 3]) / cells
    off = rng.uniform(0.03, 0.15) / (cells if rare else 2 ** rng.integers(5, 8))
    far = multiple * rng.uniform(-0.3, 0.2)
    off = rng.choice([0.0, -off, off, far], p=[0.1, 0.45, 0.3, 0.15])
    return multiple + off, off


def _ring(family, tables, rng):
    """The risky action meets an event, which may lead to the site's own side state."""
    gains = "gain" in family or "good" in family
    alike, gaps = rng.random() < 0.7, []
    for site in range(tables.sites):
        if site == 0 or not alike:
            chance, off = _probability(rng, rare=family != "common loss")
            box = tables.box(chance)
            # Mostly, the worse action is the one that looks better if the chance is rounded.
            sign = np.sign(off or 1) * (-1 if gains else 1) * rng.choice([1, 1, 1, -1])
            gap = sign * rng.uniform(0.01, 0.05) * SIZE * min(chance, 1 / 64)
        _add_risk(family, tables, site, box, SIZE if gains else -SIZE, rng)
        gaps.append(gap)
    return np.array(gaps)


def _add_risk(family, tables, site, box, size, rng):
    boxes, outcomes, aside = tables.boxes, tables.outcomes, tables.sites + site
    boxes[site, RISKY, 0] = box
    if "move" in family:
        outcomes[site, RISKY, 1, AFTER] = aside
        outcomes[aside, :, :, REWARD] = size
    elif family == "rare end":
        outcomes[site, :, :, REWARD] = 5.0
        outcomes[site, RISKY, 1, AFTER] = -1
    elif family == "rare long duration":
        outcomes[site, :, :, REWARD] = rng.choice([-1.0, 1.0])
        outcomes[site, RISKY, 1, HOURS] = SIZE
    elif family == "risk one step later":
        boxes[site, RISKY, 0] = 0.0
        boxes[aside, :, 0] = box
        outcomes[site, RISKY, :, AFTER] = aside
        outcomes[aside, :, 1, REWARD] = size
    elif family == "rare gain beside a loss":
        # The loss fills whole cells, but for a sliver in which the gain takes its place.
        width = 2.0 ** np.ceil(np.log2(box[0, 1] - box[0, 0]))
        boxes[site, RISKY] = box
        boxes[site, RISKY, :, 0] = (0, width), (0, width * rng.uniform(0.005, 0.05))
        outcomes[site, RISKY, 1:, REWARD] = -size, size
    else:
        outcomes[site, RISKY, 1, REWARD] = size
    if family == "both actions risky":
        boxes[site, SURE, 0] = tables.box(_probability(rng, True)[0])
        outcomes[site, SURE, 1, REWARD] = size


def _seldom(rng):
    return 10 ** rng.uniform(-4, -2)


def _small_gaps(tables, rng):
    """One to five percent of a reward of 1, all of one sign or of both."""
    signs = rng.choice([-1, 1], rng.choice([1, tables.sites]))
    return signs * rng.uniform(0.01, 0.05, tables.sites)


def _clusters(tables, rng):
    """Sites and side states are two clusters that pay differently and are seldom left."""
    sites, leak, extra = tables.sites, _seldom(rng), rng.choice([-1.0, 1.0])
    leaks = {RISKY: leak, SURE: leak * rng.choice([0.1, 0.5, 2.0])}
    for state in range(tables.states):
        own, other = (0, sites) if state < sites else (sites, 0)
        reward = rng.random(3) + (extra if own else 0.0)
        for action, chance in leaks.items():
            near, far = rng.integers(sites, size=2)
            after = own + (state + 1) % sites, own + near, other + far
            tables.set_pair(state, action, after=after, reward=reward, chances=(0.4, chance))
    return _small_gaps(tables, rng)


def _walk(tables, rng):
    """A birth-death walk over all states that pays by its height. Risk tilts it a little."""
    top, up = tables.states - 1, rng.uniform(0.29, 0.33)
    tilt = rng.choice([-0.02, 0.02])
    for state in range(tables.states):
        after = state, min(state + 1, top), max(state - 1, 0)
        for action, chances in ((RISKY, (up + tilt, 0.3)), (SURE, (up, 0.3))):
            tables.set_pair(state, action, after=after, reward=state / top, chances=chances)
    return _small_gaps(tables, rng) / 5


def _side_states_that_hold(tables, rng, *, for_ever):
    """Risk seldom leads off the ring, to a side state that pays differently and holds on."""
    entry, extra = _seldom(rng), rng.choice([-1.0, 1.0])
    exit_chance = 0.0 if for_ever else _seldom(rng)
    for site in range(tables.sites):
        aside, onward = tables.sites + site, (site + 1) % tables.sites
        pay = np.array([0.0, 1.0, 0.0])
        for action, chance in ((RISKY, entry), (SURE, 0.0)):
            after = onward, onward, aside
            tables.set_pair(site, action, after=after, reward=pay, chances=(0.5, chance))
        after = aside, aside, onward
        tables.set_pair(aside, RISKY, after=after, reward=pay + extra, chances=(0.5, exit_chance))
    if not for_ever:
        return _small_gaps(tables, rng)
    # Until the move is seen, the worse action looks the better one.
    tables.outcomes[: tables.sites, SURE, :, REWARD] += 0.05 * extra
    return None


def _multichain(tables, rng):
    """A site leads to a closed class: a middling one for sure, or by luck a good or bad one."""
    good, bad, middling = tables.sites + np.arange(3)
    chance, _ = _probability(rng, rare=rng.random() < 0.5)
    gap = rng.choice([-1, 1]) * rng.uniform(0.02, 0.2) * chance
    for state, gain in ((good, 1.0), (bad, 0.0), (middling, 1 - chance + gap)):
        reward = gain + np.array([0.1, -0.1, 0.0])
        tables.set_pair(state, RISKY, after=state, reward=reward, chances=(0.5, 0.0))
    for site in range(tables.sites):
        tables.set_pair(site, RISKY, after=(good, bad, bad), reward=0.0, chances=(chance, 0.0))
        tables.outcomes[site, SURE, :, AFTER] = middling
    return


def _periodic(tables, rng):
    """Moves round the ring are of odd length, and the sites gain and lose in turn."""
    for site in range(tables.sites):
        after = (site + np.array([1, 3, -1])) % tables.sites
        reward = (-1) ** site * 2 + rng.random(3)
        for action in (RISKY, SURE):
            chances = rng.uniform(0.1, 0.4), _probability(rng, rare=True)[0]
            tables.set_pair(site, action, after=after, reward=reward, chances=chances)
    return _small_gaps(tables, rng)


def _ties_across_stages(tables, rng):
    """Risk moves a little more often to a side state, whose worth changes slowly with the stage."""
    chance, extra = rng.uniform(0.02, 0.1), rng.uniform(-0.05, 0.05)
    for site in range(tables.sites):
        aside, pay = tables.sites + site, np.array([0.0, 1.0, 0.0])
        for action, moves in ((RISKY, 1.5 * chance), (SURE, chance)):
            after = site, site, aside
            tables.set_pair(site, action, after=after, reward=pay, chances=(0.5, moves))
        after = aside, aside, site
        tables.set_pair(aside, RISKY, after=after, reward=pay + extra, chances=(0.5, chance))
    return _small_gaps(tables, rng) / 20


ALL_FAMILIES = {name: Family(partial(_ring, name)) for name in (*RINGS, "rare long duration")} | {
    "clusters": Family(_clusters, (1, 3, 8)),
    "long walk": Family(_walk, (5, 12, 25)),
    "sticky states": Family(partial(_side_states_that_hold, for_ever=False), (1, 3, 8)),
    "rare move to a closed class": Family(
        partial(_side_states_that_hold, for_ever=True), (1, 3, 8)
    ),
    "multichain": Family(_multichain, (3, 5)),
    "periodic": Family(_periodic, (2, 6, 12)),
    "near ties across stages": Family(_ties_across_stages, (1, 3, 8)),
}
