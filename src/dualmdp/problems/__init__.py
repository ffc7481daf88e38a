"""Ready problems. Each is a simulator written as a user would write it, with its exact model."""

from dualmdp.problems.car_rental import car_rental
from dualmdp.problems.inventory import inventory
from dualmdp.problems.problem import Problem
from dualmdp.problems.queue import queue
from dualmdp.problems.taxi import taxi
from dualmdp.problems.textbook import forest, garnet, riverswim

__all__ = ["Problem", "car_rental", "forest", "garnet", "inventory", "queue", "riverswim", "taxi"]
