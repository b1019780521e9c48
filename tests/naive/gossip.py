"""Gossip, on a heap of events."""

import heapq
from collections import Counter
from itertools import count

from dflsim.core.streams import stream
from naive.learning import scheduled_rate
from naive.peers import Letter, peer_class
from naive.whole import PEERS

DELIVERY, STEP, AGGREGATION = range(3)
SECOND = 10**9


def gossip(world):
    """Each node's final model."""
    scenario, network, end = world.scenario, world.network, round(world.scenario.duration * SECOND)
    kind = PEERS.get(scenario.aggregator.kind) or peer_class(world)
    world.peers = peers = [kind(world, node) for node in range(world.nodes)]
    jitters = {link: stream(scenario.seed, "jitter", *link) for link in world.links}
    events, order, numbers = [], count(), Counter()
    for node, period in enumerate(network.period):
        period = round(period * SECOND)
        events += [(time, STEP, node, node, None) for time in range(period, end + 1, period)]
    heapq.heapify(events)

    while events and events[0][0] <= end:
        now, kind, _, node, letter = heapq.heappop(events)
        peer = peers[node]
        peer.clock = network.clock_offset[node] + now / SECOND * (1 + network.clock_drift[node])
        if kind == DELIVERY:
            letter.arrival = peer.clock
            peer.receive(letter)
        if kind == STEP:
            peer.step, peer.progress = peer.step + 1, now / end
            peer.lr = scheduled_rate(scenario.train, now / SECOND, scenario.duration)
            content = peer.send()
            for index, link in enumerate(world.links):
                if link[0] != node:
                    continue
                numbers[link] += 1
                letter = Letter(
                    node, numbers[link], peer.clock, content, *world.transmit(link, world.wire_format)
                )
                delays = network.latency[index], network.jitter[index] * jitters[link].random()
                if letter.completeness:
                    arrival = now + sum(round(delay * SECOND) for delay in delays)
                    heapq.heappush(events, (arrival, DELIVERY, next(order), link[1], letter))
            if scenario.ties == "together":
                heapq.heappush(events, (now, AGGREGATION, node, node, None))
            else:
                peer.aggregate()
        if kind == AGGREGATION:
            peer.aggregate()
    return [peer.model for peer in peers]
