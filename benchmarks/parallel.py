"""What workers gain, start-up included. ``python -m benchmarks.parallel``."""

import time
from functools import partial

import dualmdp as dm
from benchmarks.shared import best_time, print_table


def busy(state, action, rng):
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass
    return rng.integers(10), rng.random() * action


def sleeping(state, action, rng):
    time.sleep(0.02)
    return rng.integers(10), rng.random() * action


def main():
    rows = []
    for name, step, workers, budget in (
        ("1 ms of work", busy, 2, 20_000),
        ("20 ms asleep", sleeping, 8, 6000),
    ):
        simulator = dm.Simulator(step, states=10, actions=3, reward_range=(0, 2))
        learn = partial(dm.learn, simulator, discount=0.9, noise="structured", seed=0)
        learn(budget=30)

        def seconds(workers, learn=learn, budget=budget):
            return best_time(lambda: learn(budget=budget, workers=workers))[0]

        # A sleeping step's time is in proportion to its calls, so a tenth of them will do.
        alone = seconds(1) if step is busy else 10 * seconds(1, budget=budget // 10)
        together = seconds(workers)
        rows.append(
            [
                name,
                f"{budget:,}",
                workers,
                f"{alone:.1f}",
                f"{together:.1f}",
                f"{alone / together:.2f}",
            ]
        )
    print_table(["step", "calls", "workers", "seconds alone", "with workers", "ratio"], rows)


if __name__ == "__main__":
    main()
