"""A shared medium, one tick and one chunk at a time. Every time in a scenario is a whole number of ticks."""

import math

from dflsim.core.streams import stream
from dflsim.scenario.build import build_network

TICK = 0.05
SLOT = 2


def ticks(seconds):
    return round(seconds / TICK)


class Radio:
    def __init__(self, node, seed):
        self.node, self.rng = node, stream(seed, "medium", node)
        self.queue, self.got, self.left, self.gaps = [], {}, [], []
        self.state, self.on_air, self.last_step, self.chunks_sent = "idle", None, 0, 0


class Medium:
    def __init__(self, scenario, chunks):
        network = build_network(scenario)
        self.scenario, self.kind, self.graph, self.k = scenario, scenario.medium.kind, network.graph, chunks
        self.pairs = list(zip(self.graph.sources.tolist(), self.graph.targets.tolist(), strict=True))
        self.losses, self.periods = network.losses(), network.period
        self.outages = {node: list(spells) for node, spells in network.node_outages.items()}
        self.radios = [Radio(node, scenario.seed) for node in range(network.node_count)]
        self.transfers, self.flying = [], []
        self.collisions, self.dropped = [0] * len(self.pairs), [0] * len(self.pairs)
        for self.now in range(ticks(scenario.duration) + 1):
            self.reach = self.links_in_reach()
            for radio in self.radios:
                self.go_on(radio)
            self.arrive()
            for radio in self.radios:
                self.step(radio)
            self.transmit()

    def links_in_reach(self):
        if self.graph.contacts is None:
            return range(len(self.pairs))
        return self.graph.contacts.links_at((self.now + 0.5) * TICK).tolist()

    def is_up(self, node):
        return not any(ticks(down) <= self.now < ticks(up) for down, up in self.outages.get(node, []))

    def hears(self, listener, sender):
        return listener == sender or any(self.pairs[link] == (sender, listener) for link in self.reach)

    def data(self, got):
        return set(range(self.k)) if len(got) >= self.k else got & set(range(self.k))

    def deliver(self, radio, link, lost=False):
        data = self.data(radio.got.pop(link))
        mask = 0 if lost else sum(2**chunk for chunk in data)
        self.flying.append((link, radio.sent, self.now + ticks(self.scenario.link.latency), mask))

    def drop(self, links):
        for link in links:
            self.dropped[link] += 1

    def go_on(self, radio):
        if radio.on_air and radio.on_air[1] + SLOT == self.now:
            (chunk, start, jammed), radio.on_air = radio.on_air, None
            radio.chunks_sent += 1
            for link, got in radio.got.items():
                self.collisions[link] += link in jammed
                if self.losses[link].take(1, start * TICK) and link not in jammed:
                    got.add(chunk)
        up = self.is_up(radio.node)
        for link in [link for link in radio.got if not up or link not in self.reach]:
            self.deliver(radio, link, lost=not up)
        if not up:
            radio.last_step = self.now + 1
            while radio.queue:
                self.drop(radio.queue.pop()[1])
        if radio.state == "sending" and not (radio.got and (radio.left or radio.on_air)):
            for link, got in list(radio.got.items()):
                if radio.tries == self.scenario.link.tries or len(self.data(got)) == self.k:
                    self.deliver(radio, link)
            radio.state, radio.on_air = "resting", None
            radio.rests_until = self.now + 2 * ticks(self.scenario.link.latency) * bool(radio.got)
        if radio.state == "resting" and radio.rests_until == self.now:
            radio.state = "idle"
        self.ask(radio)

    def ask(self, radio):
        if radio.state != "idle" or not (radio.queue or radio.got):
            return
        radio.state = "asking"
        if self.kind == "broadcast":
            self.begin(radio)
        if self.kind == "aloha":
            radio.gaps = [radio.rng.geometric(self.scenario.medium.probability)]
        if self.kind == "csma":
            radio.place = math.ceil(self.now / SLOT), radio.rng.random()

    def arrive(self):
        for link, sent, time, mask in self.flying:
            if time == self.now:
                self.transfers.append((link, sent, time, mask * all(map(self.is_up, self.pairs[link]))))

    def step(self, radio):
        if self.now - radio.last_step != ticks(self.periods[radio.node]):
            return
        radio.last_step, room = self.now, self.scenario.queue_length
        if not (links := [link for link in self.reach if self.pairs[link][0] == radio.node]):
            return
        radio.queue.append((self.now, links))
        if len(radio.queue) > (1 if room is None else room + (not radio.got)):
            self.drop(radio.queue.pop(0 if room is None else -1)[1])
        self.ask(radio)

    def begin(self, radio):
        if radio.got:
            radio.tries += 1
            radio.left = [c for c in range(self.k) if any(c not in self.data(g) for g in radio.got.values())]
        while radio.queue and not radio.got:
            radio.sent, links = radio.queue.pop(0)
            self.drop(link for link in links if link not in self.reach)
            radio.got, radio.tries = {link: set() for link in links if link in self.reach}, 1
            radio.left = list(range(self.k + math.ceil(self.scenario.link.fec * self.k)))
        radio.state = "sending" if radio.got else "idle"
        if radio.got and self.kind == "aloha":
            radio.gaps = [radio.rng.geometric(self.scenario.medium.probability) for _ in radio.left[1:]]

    def may_send(self, radio):
        if self.kind == "broadcast":
            return radio.on_air is None
        if self.now % SLOT:
            return False
        if self.kind == "tdma":
            return self.now // SLOT % len(self.radios) == radio.node
        if self.kind == "aloha":
            radio.gaps[0] -= 1
            return radio.gaps[0] == 0 and radio.gaps.pop(0) == 0
        busy = [other.node for other in self.radios if other.state == "sending"]
        return radio.node in busy or not any(self.hears(radio.node, other) for other in busy)

    def transmit(self):
        ready, senders = [radio for radio in self.radios if radio.state in ("asking", "sending")], []
        for radio in sorted(ready, key=lambda radio: radio.place if self.kind == "csma" else 0):
            if self.may_send(radio):
                if radio.state == "asking":
                    self.begin(radio)
                senders += [radio] * (radio.state == "sending")
        for radio in senders:
            others = [other.node for other in senders if other is not radio and self.kind != "broadcast"]
            jammed = [link for link in radio.got if any(self.hears(self.pairs[link][1], o) for o in others)]
            radio.on_air = radio.left.pop(0), self.now, jammed
