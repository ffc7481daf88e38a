"""Ready problems. Each is a simulator written as a user would write it, with its exact model."""

from dualmdp.problems.airline import airline
from dualmdp.problems.car_rental import car_rental
from dualmdp.problems.inventory import inventory
from dualmdp.problems.lost_sales import lost_sales
from dualmdp.problems.problem import Problem
from dualmdp.problems.queue import queue
from dualmdp.problems.servers import servers
from dualmdp.problems.shortest_path import shortest_path
from dualmdp.problems.taxi import taxi
from dualmdp.problems.textbook import forest, garnet, riverswim

__all__ = [
    "Problem",
    "airline",
    "car_rental",
    "forest",
    "garnet",
    "inventory",
    "lost_sales",
    "queue",
    "riverswim",
    "servers",
    "shortest_path",
    "taxi",
]
