"""The sampler's regret at a fixed budget.

``python -m benchmarks.calls [curves] [ingredients] [hostile] [streaming]``
"""

import sys
from functools import cache
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

from benchmarks.hostile import HOSTILE, LEG_COSTS, toll_road
from benchmarks.ordinary import ORDINARY
from benchmarks.shared import in_parallel, print_table, rounded
from benchmarks.yardstick import Yardstick
from dualmdp.sampling.bits import Noise

BUDGET, SEEDS = 256, 24
MODES = {"default": {}, "structured": {"noise": "structured"}}
STRUCTURED = {"guarantee": None, "noise": "structured"}
STREAMING = {
    "streaming": {"method": "streaming", "noise": "structured"},
    "streaming, independent": {"method": "streaming", "noise": "independent"},
}
INDEPENDENT = {"guarantee": None, "noise": "independent"}


@cache
def yardstick(name):
    return Yardstick((ORDINARY | HOSTILE)[name]())


def seeds_for(name, seeds=SEEDS):
    pairs = yardstick(name).pairs
    return 12 if pairs > 2000 else 4 * seeds if pairs <= 100 and name in ORDINARY else seeds


def regrets(name, per_pair, options, seeds, from_model=False):
    truth = yardstick(name)
    simulator = truth.problem.model.simulator() if from_model else None
    runs = (
        truth.learn(simulator, budget=per_pair * truth.pairs, seed=s, **options)
        for s in range(seeds)
    )
    return np.array([truth.normalised(result.policy.matrix) for result in runs])


def hostile_curves(name, seeds=12):
    modes = {"structured": STRUCTURED, "guided, independent noise": INDEPENDENT}
    modes |= {"uniform plug-in": INDEPENDENT | {"method": "uniform"}, "spd": {"method": "spd"}}
    return {
        label: [(n, regrets(name, n, options, seeds).mean()) for n in (16, 64, 256, 1024)]
        for label, options in modes.items()
    }


def curves():
    measured = in_parallel(hostile_curves, [(name,) for name in HOSTILE])
    draw_curves("hostile", dict(zip(HOSTILE, measured, strict=True)), (1, 3))


COLOURS = {
    "default": "C0",
    "uniform plug-in": "C1",
    "Q-learning, tuned": "C2",
    "spd": "C3",
    "guided, independent noise": "C4",
    "structured": "C9",
}


def draw_curves(file, measured, grid):
    """A panel for each problem. The axis of regret is linear below 1e-5, so that it can show 0."""
    figure = Figure(figsize=(11, 0.8 + 2.6 * grid[0]), layout="constrained")
    panels = figure.subplots(*grid, sharex=True, sharey=True).flat
    for axes, (name, lines) in zip(panels, measured.items(), strict=True):
        axes.set_xscale("log")
        axes.set_yscale("symlog", linthresh=1e-5, linscale=0.5)
        for label, line in lines.items():
            style = {"color": COLOURS[label], "zorder": 3 if label == "default" else 2}
            axes.plot(*np.transpose(line), "o-", markersize=3, label=label, **style)
        axes.set_title(name)
        axes.grid(alpha=0.3)
    figure.supxlabel("calls per pair")
    figure.supylabel("normalised regret")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(f"docs/figures/{file}.png", dpi=90)


def print_regrets(title, labels, measure, names):
    """`measure` gives a problem's mean regret for the plug-in, and then for each label."""
    table = 1000 * np.array(in_parallel(measure, [(name,) for name in names])).T
    rows = [
        [label, *map(rounded, (*row, row.mean()))]
        for label, row in zip(("uniform plug-in", *labels), table, strict=True)
    ]
    print_table([f"normalised regret in thousandths, {title}", *names, "mean"], rows)


# The method, then whether noise is shared, stratified and inverted.
INGREDIENTS = {
    "guidance alone": ("guided", False, False, False),
    "sharing alone": ("uniform", True, False, False),
    "Sobol' points alone": ("uniform", False, True, False),
    "Sobol' points, shared": ("uniform", True, True, False),
    "and inverse CDFs": ("uniform", True, True, True),
    "and guidance (structured noise)": ("guided", True, True, True),
}


def ingredients_of(name, per_pair=64):
    truth = yardstick(name)
    found = [truth.plug_in(per_pair, seeds_for(name, 48))]
    for method, shared, stratified, inverted in INGREDIENTS.values():
        total, seeds = 0.0, seeds_for(name)
        for seed in range(seeds):
            noise = Noise(seed, shared, stratified, replicates=1, inverted=inverted)
            options = STRUCTURED | {"method": method, "budget": per_pair * truth.pairs}
            with patch("dualmdp.driver.assembly.noise_for", return_value=noise):
                result = truth.learn(seed=seed, **options)
            total += truth.normalised(result.policy.matrix)
        found.append(total / seeds)
    return found


def ingredients():
    names = [
        "taxi",
        "inventory",
        "queue",
        "frozen lake",
        "reservoir",
        "pricing",
        "fishery",
        "battery",
    ]
    print_regrets("64 calls per pair", INGREDIENTS, ingredients_of, names)


def streaming_of(name):
    seeds = seeds_for(name, 12)
    means = [regrets(name, BUDGET, mode, seeds).mean() for mode in STREAMING.values()]
    return [yardstick(name).plug_in(BUDGET, 4 * seeds), *means]


def streaming():
    print_regrets(f"{BUDGET} calls per pair", STREAMING, streaming_of, list(ORDINARY))


def hostile_regret(name, options):
    runs = regrets(name, BUDGET, options, 100)
    return f"{runs.mean():.4f} ± {runs.std() / 10:.4f}"


def wrong_roads(law, options, seeds=100):
    wrong = 0
    for dearer in (False, True):
        truth = Yardstick(toll_road(law, dearer))
        runs = (
            truth.learn(budget=BUDGET * truth.pairs, seed=2 * s + dearer, **options)
            for s in range(seeds)
        )
        wrong += sum((result.policy[0] == "toll") != dearer for result in runs)
    return wrong


def hostile():
    # With so few successors, streaming with independent noise is the uniform plug-in.
    modes = {"structured noise": STRUCTURED, "independent noise": INDEPENDENT} | STREAMING
    for title, measure, names in (
        ("normalised regret, 100 seeds", hostile_regret, HOSTILE),
        ("toll road, wrong of 200", wrong_roads, LEG_COSTS),
    ):
        cells = iter(
            in_parallel(measure, [(name, mode) for name in names for mode in modes.values()])
        )
        print_table([title, *modes], [[name, *(next(cells) for _ in modes)] for name in names])


if __name__ == "__main__":
    parts = {"curves": curves, "ingredients": ingredients, "hostile": hostile}
    parts["streaming"] = streaming
    for part in sys.argv[1:] or parts:
        parts[part]()
