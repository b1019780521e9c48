"""Methods as a user would write them, which between them use every hook of the public protocol."""

import math

import torch

import dflsim


class Ratio(dflsim.GossipMethod):
    """Push-Sum with a weight for each coordinate, which is sent and paid for."""

    needs_every_message = True
    keeps = ("lost weight",)
    sends = ("x", "y")

    def send(self, state, nodes):
        y = (1 - state["lost weight"]) / (nodes.fan_out + 1)
        return {"x": nodes.after * y, "y": y}

    def combine(self, state, nodes, inbox):
        both = inbox.arrived("x") * inbox.arrived("y")
        x, y = (nodes.sent[name] + inbox.by_receiver(inbox.values(name) * both) for name in ("x", "y"))
        state["lost weight"] = 1 - y
        return x / y

    def objection_to_audience(self, audience):
        return None


class Restless(dflsim.GossipMethod):
    """Keeps its inputs, draws noise, and sends a short vector and a header."""

    keeps = ("previous", "older", "norm")
    sends = ("model", "norm")
    remembers = ("norm",)

    def lengths(self, shapes):
        return {"norm": 1}

    def start(self, state, nodes):
        return nodes.before + 0.01 * nodes.noise.normal(nodes.before.shape[1])

    def correction(self, state, nodes):
        return 0.1 * (state["previous"] - state["older"])

    def send(self, state, nodes):
        state["older"], state["previous"] = state["previous"], nodes.after
        state["norm"] += nodes.after.norm(dim=1, keepdim=True)
        return {"model": nodes.after, "norm": state["norm"]}

    def header(self, node):
        return {"luck": node.rng.random()}

    def weigh(self, inbox, node):
        return [message.header["luck"] for message in inbox]

    def combine(self, state, nodes, inbox):
        return inbox.mean("model", nodes.after) + 0.001 * inbox.sum("norm")


class Scaffold(dflsim.ServerMethod):
    """For one local step of plain SGD."""

    keeps = ("c_i",)
    uploads = ("update", "change")
    server_keeps = broadcasts = ("c",)

    def correction(self, state, nodes):
        return nodes.server["c"] - state["c_i"]

    def upload(self, state, nodes):
        change = (nodes.before - nodes.after) / nodes.lr - nodes.server["c"]
        state["c_i"] += change
        return {"update": nodes.before - nodes.after, "change": change}

    def weight(self, samples):
        return 1

    def descent(self, state, server, inbox):
        state["c"] += inbox.sum("change") / server.clients
        return inbox.mean("update")


class Drifting(dflsim.Codec):
    """Three bits an entry, on a scale that it keeps for each layer."""

    def sections(self, shape):
        return [dflsim.Section(math.prod(shape), entry_bits=3, header_bytes=4)]

    def keeps(self, shape):
        return {"scale": (1,)}

    def code(self, layer, state, noise):
        flat = layer.flatten(1)
        state["scale"] = torch.maximum(state["scale"] / 2, flat.abs().amax(1, keepdim=True) / 3)
        levels = (flat / state["scale"] + noise.uniform(flat.shape[1])).floor()
        return (levels * state["scale"]).view_as(layer)


OWN_METHODS = {f"own {each.__name__}": each for each in (Ratio, Restless, Scaffold, Drifting)}
