"""A maintenance plan with a budget for the crew's hours, its shadow price, and a report."""

import dualmdp as dm

CONDITIONS = ["new", "good", "worn", "poor", "broken"]
OUTPUT = [100, 95, 80, 55, 0]
# What each job costs, the crew's hours for it, and how many grades it restores.
JOBS = {"run": (0, 0, 0), "service": (15, 2, 1), "overhaul": (90, 8, 4)}


def outcomes(condition, job):
    price, hours, restored = JOBS[job]
    grade = max(CONDITIONS.index(condition) - restored, 0)
    for chance, wear in ((0.7, 0), (0.25, 1), (0.05, 2)):
        yield (
            chance,
            CONDITIONS[min(grade + wear, 4)],
            OUTPUT[grade] - price,
            False,
            {"hours": hours},
        )


plant = dm.Model.from_outcomes(outcomes, states=CONDITIONS, actions=list(JOBS), start="new")

if __name__ == "__main__":
    plan = dm.solve(plant, discount=0.95, constraints={"hours": 8})
    print(plan, end="\n\n")
    plan.report("maintenance.html", title="Maintenance plan for the press")
    print(dm.sweep(plant, discount=0.95, constraints={"hours": [2, 4, 8, 12, 16]}))
