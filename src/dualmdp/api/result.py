"""What every verb returns."""

import os
from typing import Any

from dualmdp.core.findings import Findings
from dualmdp.io import export, results
from dualmdp.report.summary import summary


class Result(Findings):
    """A policy, what it is worth, and how far from optimal it can be. It cannot be changed.

    Attributes
    ----------
    policy : Policy
        Maps each state that is neither terminal nor in `unknown` to an action.
    value : mapping
        From a state to its value, or its cost under `minimize`: the primal solution.
    occupancy : mapping
        From ``(state, action)`` to expected discounted visits from ``start``: the dual solution.
    losses : mapping
        From ``(state, action)`` to what is lost by taking that action once and then following
        the policy. NaN for a pair never tried, and for methods that keep no model.
    start_value : float
        The value averaged over ``start``.
    certificate : Certificate or None
        None where no honest bound exists.
    status : Status
    calls : int
        Calls of the step.
    repeats : int
        Further calls, made again after a worker died or to check a checkpoint.
    seed : int or None
        Repeats the run.
    history : tuple of Round
    states, actions : sequence
        The labels, in the order that each ``.array`` uses.
    unknown : tuple
        States in which no action was tried.
    open_states : tuple or None
        States in which the certificate cannot yet rule out a better action.
    reward_range : (float, float) or None
        The range that the certificate used: the declared one, widened if a reward fell outside.
    notes : tuple of str
        Advice, which the summary also prints.
    """

    def __repr__(self) -> str:
        return self.summary()

    def summary(self, rows: int = 10) -> str:
        """A few lines of text, with the policy in the first `rows` states."""
        return summary(self, rows)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write each state's action, value, occupancy, runner-up and the loss from taking that."""
        export.write_csv(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The result in types that JSON can hold, as ``--json`` prints it."""
        return export.as_json(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the whole result, for `load`."""
        results.save(self, path)


def load(path: str | os.PathLike[str]) -> Result:
    """Open what `Result.save` wrote. That runs no code from the file."""
    return results.load(Result, path)
