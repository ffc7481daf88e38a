"""Lost-sales inventory with a lead time of eight weeks: billions of states, and a rule to beat."""

import dualmdp as dm

LEAD_TIME, DEMAND, HOLDING, PENALTY = 8, 5, 1.0, 9.0


def step(state, order, rng):
    """The state is the stock on hand, and then the orders on their way, the oldest first."""
    stock, due, *later = state
    demand = rng.poisson(DEMAND)
    left = max(stock - demand, 0)
    return (left + due, *later, order), HOLDING * left + PENALTY * max(demand - stock, 0)


shop = dm.Simulator(step, actions=range(13), start=(DEMAND,) * LEAD_TIME, minimize=True)


def base_stock(state):
    """Today's rule: bring the stock and all orders up to 48."""
    return min(max(48 - sum(state), 0), 12)


if __name__ == "__main__":
    result = dm.learn(
        shop, average=True, method="fitted", baseline=base_stock, budget=200_000, seed=0
    )
    print(result)
    state = (2, 5, 4, 6, 5, 5, 3, 5)
    print(f"\nIn state {state}, order {result.policy[state]}. The rule orders {base_stock(state)}.")
    result.save("long_lead_time.dmdp")
