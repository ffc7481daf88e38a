"""Solve a Gymnasium environment from its table, then play the policy in the real thing."""

import gymnasium
import numpy as np

import dualmdp as dm

DISCOUNT = 0.99


def play(env, policy, seed):
    (state, _), total, weight, ended = env.reset(seed=seed), 0.0, 1.0, False
    while not ended:
        state, reward, ended, _, _ = env.step(policy[state])
        total, weight = total + weight * reward, weight * DISCOUNT
    return total


if __name__ == "__main__":
    env = gymnasium.make("FrozenLake8x8-v1", max_episode_steps=-1)
    result = dm.solve(dm.from_gymnasium(env), discount=DISCOUNT)
    returns = [play(env, result.policy, seed) for seed in range(500)]
    error = np.std(returns) / np.sqrt(len(returns))
    print(f"Predicted {result.start_value:.3f}, and earned {np.mean(returns):.3f} ± {error:.3f}")
