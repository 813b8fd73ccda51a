"""Choose between teams and staged graphs, by estimates from sizes and the card's limits alone."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..jobs import Group, signature
from .program import Card, Program, limits_of
from .staged.plan import StagedProgram
from .teams.search import candidates

_staged = functools.lru_cache(maxsize=128)(StagedProgram)


class Choice(NamedTuple):
    """The programs for a group of jobs: the quickest, and after a team the staged one."""

    programs: tuple[Program, ...]
    microseconds: float
    """The estimate for an epoch of all the jobs, with the first of them."""

    @property
    def is_team(self) -> bool:
        return not isinstance(self.programs[0], StagedProgram)


def choose(groups: Sequence[Group], card: Card) -> list[Choice]:
    """Groups that get teams share the card, if they end sooner that way than one by one."""
    alone = [_choose(group, card, card) for group in groups]
    teams = {place: groups[place] for place, choice in enumerate(alone) if choice.is_team}
    jobs = sum(len(group.jobs) for group in teams.values())
    shares = {place: card.processors * len(group.jobs) // jobs for place, group in teams.items()}
    if len(teams) < 2 or not all(shares.values()):
        return alone
    sharing = {
        place: _choose(group, card, card._replace(processors=shares[place]))
        for place, group in teams.items()
    }
    slowest = max(choice.microseconds for choice in sharing.values())
    one_by_one = sum(alone[place].microseconds for place in teams)
    if slowest < one_by_one and all(choice.is_team for choice in sharing.values()):
        return [sharing.get(place, choice) for place, choice in enumerate(alone)]
    return alone


def _choose(group: Group, card: Card, share: Card) -> Choice:
    """Teams keep to a `share` of the card. Staged code always takes all of it."""
    sweeps, jobs = group
    # A plan takes its batch size from `limits`, so sweeps that differ only in theirs share plans.
    general: tuple = tuple(sweep._replace(batch_size=sweep.batch_size and 1) for sweep in sweeps)
    limits, types = limits_of(sweeps, jobs), signature(jobs[0])
    staged = _staged(general, limits, types, card)
    count = min(len(jobs), share.processors + 1)  # any more get the same teams, from one search
    teams = candidates(general, limits, types, share, count)
    times = {program: program.microseconds(sweeps, jobs) for program in (*teams, staged)}
    best = min(times, key=times.__getitem__)
    # One program for any number of rows saves more in compiling than another could in running.
    best = next((team for team in teams if team.independent), best)
    return Choice(tuple(dict.fromkeys([best, staged])), times[best])
