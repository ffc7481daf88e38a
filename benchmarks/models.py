"""Known models for timing, each as ``(state_index, action_index, P, rewards, discount)``."""

import numpy as np
from scipy import sparse, stats


def _pairs(state, action, targets, chances, rewards, discount):
    """`targets` and `chances` have a row for each pair."""
    rows, width = targets.shape
    parts = np.broadcast_to(chances, targets.shape).flatten(), targets.ravel().astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * width
    P = sparse.csr_matrix((*parts, starts), shape=(rows, state.max() + 1))
    P.sum_duplicates()
    P.eliminate_zeros()
    return state, action, P, rewards, discount


def _all_pairs(states, actions):
    return np.divmod(np.arange(states * actions), actions)


def scattered(states, actions=10, successors=10, discount=0.95, seed=0):
    rng, pairs = np.random.default_rng(seed), states * actions
    chances = rng.random((pairs, successors))
    chances /= chances.sum(axis=1, keepdims=True)
    targets = rng.integers(states, size=(pairs, successors), dtype=np.int32)
    return _pairs(*_all_pairs(states, actions), targets, chances, rng.random(pairs), discount)


def dense(states, actions, discount=0.95):
    rng, pairs = np.random.default_rng(0), states * actions
    chances = rng.random((pairs, states)) ** 4
    chances /= chances.sum(axis=1, keepdims=True)
    targets = np.broadcast_to(np.arange(states), chances.shape)
    return _pairs(*_all_pairs(states, actions), targets, chances, rng.random(pairs), discount)


def grid(side, slip=0.2, discount=0.999, goal=(1.0, 1.0)):
    """Reach one absorbing cell over cells that cost from 1 to 5."""
    state, action = _all_pairs(side * side, 4)
    moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
    cells = np.clip(np.stack(np.divmod(state, side), axis=1)[:, None] + moves, 0, side - 1)
    chances = np.where(np.arange(4) == action[:, None], 1 - slip, slip / 3)
    end = int(goal[0] * (side - 1)) * side + int(goal[1] * (side - 1))
    targets = np.where((state == end)[:, None], end, cells @ [side, 1])
    costs = np.random.default_rng(0).uniform(1, 5, side * side)[state] * (state != end)
    return _pairs(state, action, targets, chances, -costs, discount)


def _network(places, arrivals, servers, holding, discount=0.9995):
    """`servers` lists each server's options as (queue, next queue or None, rate, cost)."""
    shape = (places,) * len(holding)
    options = np.indices([len(server) for server in servers]).reshape(len(servers), -1).T
    state, action = _all_pairs(places ** len(holding), len(options))
    lengths = np.stack(np.unravel_index(state, shape), axis=1)
    strides = places ** np.arange(len(holding))[::-1]
    targets, chances, costs = [], [], lengths @ holding
    for queue, rate in arrivals.items():
        targets.append(state + strides[queue] * (lengths[:, queue] < places - 1))
        chances.append(np.full(len(state), rate))
    for number, server in enumerate(servers):
        for option, (queue, onward, rate, cost) in enumerate(server):
            chosen = options[action, number] == option
            free = lengths[:, queue] > 0
            change = -strides[queue]
            if onward is not None:
                free, change = free & (lengths[:, onward] < places - 1), change + strides[onward]
            targets.append(state + change * free)
            chances.append(rate * chosen)
            costs = costs + cost * chosen
    chances = np.stack([*chances, 1 - sum(chances)], axis=1)
    return _pairs(state, action, np.stack([*targets, state], axis=1), chances, -costs, discount)


def tandem(places, stations=2):
    """Queues in a row, each served slowly, normally or fast, at a rising cost."""
    unit = 1 / (1 + 1.6 * stations)
    servers = [
        [(q, q + 1 if q + 1 < stations else None, unit * x, 4 * x**2) for x in (0.6, 1.1, 1.6)]
        for q in range(stations)
    ]
    return _network(places, {0: unit}, servers, np.linspace(1, 1.5, stations))


def four_queues(places):
    """The Rybko-Stolyar network: two servers, each choosing between two queues."""
    servers = [[(0, 1, 0.12, 0), (3, None, 0.28, 0)], [(1, None, 0.12, 0), (2, 3, 0.28, 0)]]
    return _network(places, {0: 0.08, 2: 0.08}, servers, np.ones(4))


def inventory(capacity, largest_order, demand, discount=0.99):
    stock, order = _all_pairs(capacity + 1, largest_order + 1)
    stock, order = stock[stock + order <= capacity], order[stock + order <= capacity]
    asked = np.arange(int(stats.poisson.isf(1e-9, demand)))
    chances = stats.poisson.pmf(asked, demand) / stats.poisson.cdf(asked[-1], demand)
    left = np.maximum((stock + order)[:, None] - asked, 0)
    profit = 4 * (stock + order - left @ chances) - order - 30 * (order > 0) - 0.05 * stock
    return _pairs(stock, order, left, chances, profit, discount)


def savings(assets, incomes, discount=0.96):
    """Choose next period's assets, with a persistent income and logarithmic utility."""
    levels, pay = np.linspace(0, 20, assets), np.exp(np.linspace(-0.7, 0.7, incomes))
    income_chain = stats.norm.pdf(np.log(pay), 0.9 * np.log(pay)[:, None], 0.2)
    income_chain /= income_chain.sum(axis=1, keepdims=True)
    state, action = _all_pairs(assets * incomes, assets)
    spent = 1.03 * levels[state // incomes] + pay[state % incomes] - levels[action]
    state, action, spent = state[spent > 0], action[spent > 0], spent[spent > 0]
    targets = action[:, None] * incomes + np.arange(incomes)
    return _pairs(state, action, targets, income_chain[state % incomes], np.log(spent), discount)


MODELS = {
    "scattered 1e3": lambda: scattered(1000),
    "scattered 1e4, 3 successors": lambda: scattered(10_000, 5, 3, 0.99),
    "scattered 1e5": lambda: scattered(100_000),
    "scattered 1e6": lambda: scattered(1_000_000),
    "dense 1,000 by 10": lambda: dense(1000, 10),
    "dense 2,000 by 4": lambda: dense(2000, 4, 0.99),
    "grid 32²": lambda: grid(32, discount=0.99),
    "grid 100²": lambda: grid(100),
    "grid 316², goal inside": lambda: grid(316, 0.1, 0.99, (0.3, 0.6)),
    "grid 316², no slip": lambda: grid(316, 0.0, 0.999, (0.0, 1.0)),
    "grid 1000²": lambda: grid(1000),
    "tandem 32²": lambda: tandem(32),
    "tandem 150²": lambda: tandem(150),
    "tandem 22³": lambda: tandem(22, 3),
    "four queues 10⁴": lambda: four_queues(10),
    "four queues 18⁴": lambda: four_queues(18),
    "inventory 1,000": lambda: inventory(1000, 100, 20),
    "inventory 10,000": lambda: inventory(10_000, 40, 8, 0.995),
    "savings 200 by 5": lambda: savings(200, 5),
    "savings 700 by 7": lambda: savings(700, 7),
}
