"""Problems drawn at random, in which a sure action is a few percent from a risky one.

A trap is of a family (`trap_families`) and is posed under a criterion (`trap_criteria`). A task
samples it, and checks the certificate against the exact solution of its model.
"""

from typing import NamedTuple

import numpy as np

import dualmdp as dm
from benchmarks.trap_criteria import CRITERIA
from benchmarks.trap_families import ALL_FAMILIES, RINGS
from benchmarks.trap_tables import REWARD, RISKY, SURE, TrapTables

FAMILIES = RINGS
ROUNDING = 1e-9


class RandomTrap:
    """One problem of a family.

    Attributes
    ----------
    criterion, promises : dict
        Keywords: what is optimised, and what bounds the values for a certificate.
    stake : float
        About the regret of taking the worse action at every site.
    """

    def __init__(self, family, seed, criterion="discount"):
        rng = self.rng = np.random.default_rng([list(ALL_FAMILIES).index(family), seed])
        setting, (fill, sizes) = CRITERIA[criterion], ALL_FAMILIES[family]
        self.sites = int(rng.choice(sizes))
        tables = self.tables = TrapTables(self.sites, rng)
        gaps = fill(tables, rng)
        self.criterion = setting.pose(tables, rng)
        self.model = tables.model()
        if gaps is None:
            risky, sure = (self.true(self.always(action)).start_value for action in (RISKY, SURE))
            self.stake = abs(risky - sure)
        else:
            self._set_gaps(gaps)
        self.promises = setting.promise(tables, rng)
        self.model = tables.model()
        self.best = dm.solve(self.model, **self.criterion, tolerance=0)

    def _set_gaps(self, gaps):
        """Pay the sure action what the risky one is worth, and its gap.

        Under a horizon that is done for the middle stage, so that others are close to a tie.
        """
        risky, sites = self.true(self.always(RISKY)), np.arange(self.sites)
        horizon = self.criterion.get("horizon")
        losses = risky.losses.at(horizon // 2) if horizon else risky.losses
        even = np.array([losses[site, SURE] for site in sites])
        self.tables.outcomes[sites, SURE, :, REWARD] += (even + gaps)[:, None]
        self.stake = float(np.abs(gaps).mean() * risky.occupancy.array.sum())

    def always(self, action):
        return lambda state: action if state < self.sites else RISKY

    def true(self, policy):
        return dm.evaluate(policy, self.model, **self.criterion, tolerance=0)

    def tolerance(self):
        """Mostly too small to allow a wrong action at even one site."""
        return self.stake / self.sites * 2 ** self.rng.uniform(-2, 0.5)


def _faults(result, trap, best):
    """What is untrue in a result's certificate, given the best value that can be had."""
    if result.certificate is None:
        return []
    true = trap.true(result.policy).start_value
    (low, high), rounding = result.certificate.value_interval, ROUNDING * (1 + abs(true))
    faults = []
    if not low - rounding <= true <= high + rounding:
        faults.append(f"the value {true:.9g} is outside ({low:.9g}, {high:.9g})")
    if not best - true <= result.certificate.regret + rounding:
        faults.append(f"the regret {best - true:.4g} is above {result.certificate.regret:.4g}")
    return faults


def _learns(trap, simulator, options):
    result = dm.learn(simulator, **options)
    faults = _faults(result, trap, trap.best.start_value)
    for key in result.policy if result.open_states is not None else ():
        state = key[1] if result.horizon else key
        settled = key not in result.open_states and state not in result.open_states
        if settled and not trap.best.losses[key, result.policy[key]] < ROUNDING:
            return result, [*faults, f"state {key} is called settled, with a worse action"]
    return result, faults


def _with_budget(trap, simulator, options):
    calls = 3 * trap.sites * 2 ** trap.rng.uniform(8, 12.5)
    return _learns(trap, simulator, options | {"budget": int(calls)})


def _with_tolerance(trap, simulator, options):
    return _learns(trap, simulator, options | {"tolerance": trap.tolerance()})


def _with_tolerance_zero(trap, simulator, options):
    return _learns(trap, simulator, options | {"tolerance": 0})


def _with_rtol(trap, simulator, options):
    """Mostly loose enough to be met early, when rare events are still unseen."""
    return _learns(trap, simulator, options | {"rtol": 10 ** trap.rng.uniform(-2, -0.5)})


def _evaluating(trap, simulator, options):
    sure = trap.rng.choice([0.0, 1.0, 0.5])
    policy = trap.always({RISKY: 1 - sure, SURE: sure})
    result = dm.evaluate(policy, simulator, tolerance=trap.tolerance(), **options)
    return result, _faults(result, trap, trap.best.start_value)


def _within_a_limit(trap, simulator, options):
    uses = [trap.true(trap.always(action)).side_costs["damage"] for action in (RISKY, SURE)]
    limit = min(uses) + abs(uses[0] - uses[1]) * trap.rng.uniform(0.3, 1.0) + ROUNDING
    budget = options["budget"] // trap.rng.choice([2, 8])
    result = dm.learn(simulator, **options | {"constraints": {"damage": limit}, "budget": budget})
    use, faults = trap.true(result.policy).side_costs["damage"], []
    low, high = result.constraints["damage"].use_interval
    if result.certificate is not None:
        high = min(high, limit)
        best = dm.solve(trap.model, **trap.criterion, constraints={"damage": limit})
        faults = _faults(result, trap, best.start_value)
    if not low - ROUNDING <= use <= high + ROUNDING:
        faults.append(f"the damage {use:.9g} is outside ({low:.9g}, {high:.9g})")
    return result, faults


TASKS = {
    "budget": _with_budget,
    "tolerance": _with_tolerance,
    "tolerance=0": _with_tolerance_zero,
    "evaluate": _evaluating,
    "constraint": _within_a_limit,
    "rtol": _with_rtol,
}


class Verdict(NamedTuple):
    """How one run went.

    Attributes
    ----------
    faults : list of str
        What was untrue in its certificate.
    bound : float
        Its bound on regret, in units of the trap's stake. Infinite if it had none.
    certified : bool
        It met a tolerance.
    refusal : str or None
        The message of the error that took the place of a result.
    exact : bool
        Its certificate claims to have no risk.
    width : float
        Of its interval for the value, in units of the stake.
    """

    task: str
    faults: list[str]
    bound: float = np.inf
    certified: bool = False
    refusal: str | None = None
    exact: bool = False
    width: float = np.inf


def verdicts(
    family, criterion, guarantee, kind, seed, calls_per_pair, tasks=tuple(TASKS), noise="structured"
):
    """Run each task on one random problem.

    Its step is a "model"'s, "compiled" or "plain". A plain one may instead have "many boxes", or be
    "mixed", with some pairs that cannot be traced.
    """
    trap = RandomTrap(family, seed, criterion)
    simulator, found = trap.tables.simulator(kind), []
    options = trap.criterion | trap.promises
    options |= {"guarantee": guarantee, "budget": 3 * trap.sites * calls_per_pair}
    for position, task in enumerate(tasks):
        # A task gets the same luck whether or not the others are run.
        repeat = tasks[:position].count(task)
        index = list(ALL_FAMILIES).index(family), seed, list(TASKS).index(task) + 1, repeat
        trap.rng = np.random.default_rng(index)
        luck = {"noise": noise, "seed": int(trap.rng.integers(2**32))}
        try:
            result, faults = TASKS[task](trap, simulator, options | luck)
        except dm.DualMDPError as error:
            found.append(Verdict(task, [], refusal=str(error)))
            continue
        run = Verdict(task, faults, certified=result.status == "certified")
        if certificate := result.certificate:
            bound, width = certificate.regret, np.ptp(certificate.value_interval)
            exact = certificate.kind == "exact"
            run = run._replace(bound=bound / trap.stake, width=width / trap.stake, exact=exact)
        found.append(run)
    return found


def wrong_runs(family, kind, seed, repeats=1, calls_per_pair=65536):
    """On one discounted problem, in how many of `repeats` runs each task was wrong or refused."""
    tasks, wrong = tuple(TASKS) * repeats, dict.fromkeys(TASKS, 0)
    for run in verdicts(family, "discount", "asymptotic", kind, seed, calls_per_pair, tasks):
        wrong[run.task] += bool(run.faults or run.refusal)
    return wrong
