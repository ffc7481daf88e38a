"""Staff a walk-in clinic that is written as a class with reset and step, and simulated in Ciw."""

import ciw

import dualmdp as dm

ROOM = 6
WAGE = 1.5


class Clinic:
    """Each step is an hour. Ciw draws from Python's `random`, and needs no seed."""

    def reset(self):
        self.patients = 0
        return self.patients

    def step(self, desks):
        network = ciw.create_network(
            arrival_distributions=[ciw.dists.Exponential(4)],
            service_distributions=[ciw.dists.Exponential(2.5)],
            number_of_servers=[desks],
        )
        hour = ciw.Simulation(network)
        clinic = hour.nodes[1]
        for number in range(self.patients):
            clinic.accept(ciw.Individual(-1 - number, simulation=hour))
        clinic.update_next_event_date()
        hour.simulate_until_max_time(1.0)
        self.patients = min(clinic.number_of_individuals, ROOM)
        return self.patients, self.patients + WAGE * desks, False, {}


simulator = dm.Simulator.from_env(Clinic(), state="patients", actions=[1, 2, 3], minimize=True)

if __name__ == "__main__":
    result = dm.learn(simulator, discount=0.9, budget=1500, seed=0)
    for patients in range(ROOM + 1):
        print(f"Open {result.policy[patients]} of 3 desks with {patients} patients")
