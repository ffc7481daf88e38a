"""Stand-ins for continuous draws. The rest of tracing uses only these names."""

from dualmdp.sampling.tracing.numbers.scalar import Payoffs, array_of, settle, stand_in

__all__ = ["Payoffs", "array_of", "settle", "stand_in"]
