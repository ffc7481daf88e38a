"""Stand-ins for continuous draws. The rest of tracing uses only these names."""

from dualmdp.sampling.tracing.numbers.arrays import array_of
from dualmdp.sampling.tracing.numbers.escapes import OF_TAILS
from dualmdp.sampling.tracing.numbers.payoffs import Payoffs, restore, settle
from dualmdp.sampling.tracing.numbers.races import seen_by_step
from dualmdp.sampling.tracing.numbers.scalar import stand_in

__all__ = ["OF_TAILS", "Payoffs", "array_of", "restore", "seen_by_step", "settle", "stand_in"]
