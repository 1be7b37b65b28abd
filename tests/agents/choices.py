"""Which cases to run: enough of all that there are to have every pair of choices."""

from functools import cache
from itertools import combinations
from random import Random

from tests.agents.cases import DISTURBANCES, NEW_MESSAGE, NONE, Case, steps_of
from tests.agents.ways import WAYS
from tests.agents.zoo import AGENTS


def cases_of(agent, chance):
    """Each disturbance at each step, through each way. Chance makes the lesser choices."""
    return [
        Case(agent, disturbance, step, way, *(chance.random() < 0.5 for _ in range(3)))
        for disturbance in DISTURBANCES
        for step in ([None] if disturbance in (NONE, NEW_MESSAGE) else steps_of(agent))
        for way in WAYS
    ]


@cache
def every_pair(seed):
    """Any two choices that can meet, such as an agent and a way, meet in one of these cases."""
    chance = Random(seed)
    cases = [case for agent in AGENTS for case in cases_of(agent, chance)]
    chance.shuffle(cases)
    pairs = {case: set(combinations(vars(case).items(), 2)) for case in cases}
    chosen, met = [], set()
    for least in (12, 8, 5, 4, 3, 2, 1):
        for case in cases:
            if len(pairs[case] - met) >= least:
                chosen.append(case)
                met |= pairs[case]
    return chosen
