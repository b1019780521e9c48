"""The built-in sending policies."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from pydantic import Field

from dflsim.methods.sending.policy import OutLink, Sender, SendPolicy


class All(SendPolicy, kind="all"):
    """Every link, at every step."""

    picks_links = False

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Sequence[OutLink]:
        return links


class Every(SendPolicy, kind="every"):
    """Every link, at the last of each so many steps."""

    picks_links = False

    steps: int = Field(4, ge=1)
    """Steps from one message to the next."""

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Sequence[OutLink]:
        return () if sender.step % self.steps else links


class Counted(SendPolicy):
    count: int = Field(1, ge=1)
    """Links at each step. A node that has no more than this sends on all."""


class RandomPeers(Counted, kind="random_peers"):
    """A fresh uniform sample of the links at each step."""

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Sequence[OutLink]:
        if len(links) <= self.count:
            return links
        # The first rounds of a shuffle cost a tenth of Generator.choice.
        pool = list(links)
        for place, draw in enumerate(sender.rng.random(self.count).tolist()):
            other = place + int(draw * (len(pool) - place))
            pool[place], pool[other] = pool[other], pool[place]
        return pool[: self.count]


class RoundRobin(Counted, kind="round_robin"):
    """The links in turn, from the neighbour that is the fewest places ahead."""

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Sequence[OutLink]:
        if len(links) <= self.count:
            return links
        first = bisect_right(links, sender.memory.get("hop", 0), key=attrgetter("hop"))
        chosen = [links[place % len(links)] for place in range(first, first + self.count)]
        sender.memory["hop"] = chosen[-1].hop
        return chosen


class MaxAge(Counted, kind="max_age"):
    """The links served longest ago or, where `link.tries` brings acknowledgements, with the oldest copies."""

    def choose(self, links: Sequence[OutLink], sender: Sender) -> Sequence[OutLink]:
        stamps = ("served",) if links[0].acknowledged is None else ("acknowledged", "served")
        return sorted(links, key=attrgetter(*stamps))[: self.count]
