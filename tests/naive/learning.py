"""One node's local training, in ordinary PyTorch."""

import math

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from dflsim.components import plugin_of
from dflsim.core.streams import integer_seed
from dflsim.learning.flat import build_module
from dflsim.learning.modules import seeded
from naive.noise import Draws


class KeyedNoise(TorchFunctionMode):
    """Takes a forward pass's dropout masks and normal noise from the node's streams."""

    def __init__(self, seed, *key):
        super().__init__()
        self.draws = Draws(seed, "noise", *key)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (F.dropout, F.dropout2d) and kwargs["training"] and kwargs["p"]:
            shape = args[0].shape if func is F.dropout else (*args[0].shape[:2], 1, 1)
            kept = self.draws.uniform(shape) < 1 - kwargs["p"]
            return args[0] * kept / (1 - kwargs["p"])
        if func is torch.randn_like:
            return self.draws.normal(args[0].shape)
        return func(*args, **kwargs)


def scheduled_rate(train, position, horizon):
    schedule = train.schedule
    if position <= schedule.warmup:
        return train.lr * position / schedule.warmup
    progress = (position - schedule.warmup) / (horizon - schedule.warmup)
    if schedule.kind == "linear":
        return train.lr * (1 - progress) + schedule.final_lr * progress
    if schedule.kind == "cosine":
        return schedule.final_lr + (train.lr - schedule.final_lr) * (1 + math.cos(math.pi * progress)) / 2
    if schedule.kind == "step":
        return train.lr * schedule.factor ** sum(n * schedule.every < position for n in range(1, 100))
    return train.lr


def as_tensor(rows):
    rows = torch.tensor(rows)
    return rows / 127.5 - 1 if rows.dtype == torch.uint8 else rows


def augmented(image, kinds, top, left, flip):
    if "crop" in kinds:
        top, left, (height, width) = int(top * 9), int(left * 9), image.shape[1:]
        image = F.pad(image, [4] * 4, value=-1)[:, top : top + height, left : left + width]
    return image.flip(2) if "flip" in kinds and flip < 0.5 else image


def mean_loss(task, outputs, targets, smoothing=0.0):
    if task == "regression":
        return ((outputs - targets) ** 2).sum(1).mean() / 2
    if task == "multilabel":
        return F.binary_cross_entropy_with_logits(outputs, targets.lerp(torch.tensor(0.5), smoothing))
    return F.cross_entropy(outputs.flatten(0, -2), targets.flatten(), label_smoothing=smoothing)


def flipped(shape, targets):
    if shape.task in ("regression", "multilabel"):
        return (shape.task == "multilabel") * 1 - targets
    return torch.where(targets < 0, targets, shape.outputs - 1 - targets)


class Learner:
    def __init__(self, world, node):
        self.world, self.node, scenario = world, node, world.scenario
        key = node if scenario.model.init == "independent" else 0
        self.module = build_module(scenario.model, world.data.shape, scenario.seed, key)
        self.parameters = [each for each in self.module.parameters() if each.requires_grad]
        self.length = sum(each.numel() for each in self.parameters)
        self.has_data, self.trainings = len(world.shards[node]) > 0, 0
        self.reset_optimizer()

    def reset_optimizer(self):
        train = self.world.scenario.train
        kind, plugin = train.optimizer.kind, plugin_of(train.optimizer)
        if plugin:
            keys = {key: getattr(train, key) for key in train.model_fields_set & {"weight_decay", "momentum"}}
            self.optimizer = plugin.target(
                self.parameters, **{"lr": train.lr} | keys | train.optimizer.model_extra
            )
        elif kind == "sgd":
            self.optimizer = torch.optim.SGD(
                self.parameters,
                momentum=train.momentum,
                nesterov=train.nesterov,
                weight_decay=train.weight_decay,
            )
        else:
            make = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[kind]
            self.optimizer = make(self.parameters, betas=train.betas, weight_decay=train.weight_decay)

    def objective(self, outputs, targets):
        objective, task = self.world.scenario.train.objective, self.world.data.shape.task
        if (plugin := plugin_of(objective)) is None:
            return mean_loss(task, outputs, targets, objective.label_smoothing)
        return plugin.target(outputs, targets)

    def call(self, inputs):
        names = self.world.data.input_names
        return (
            self.module(**dict(zip(names, inputs.unbind(1), strict=True))).logits
            if names
            else self.module(inputs)
        )

    def travelling(self):
        stored = self.module.state_dict().keys() - getattr(self.module, "CONSTANTS", ())
        buffers = [each for name, each in self.module.named_buffers() if name in stored]
        return self.parameters + [each for each in buffers if each.is_floating_point()]

    def vector(self):
        return torch.cat([each.detach().flatten() for each in self.travelling()])

    def load(self, vector):
        tensors = self.travelling()
        for tensor, values in zip(tensors, vector.split([each.numel() for each in tensors]), strict=True):
            tensor.detach().copy_(values.view_as(tensor))

    def batch(self, position, rows):
        scenario, data = self.world.scenario, self.world.data
        inputs, targets = as_tensor(data.train_x[rows]), torch.tensor(data.train_y[rows])
        if kinds := scenario.data.augment:
            draws = Draws(scenario.seed, "noise", self.node, self.trainings).at((len(inputs), 3), position)
            inputs = torch.stack(
                [augmented(image, kinds, *own) for image, own in zip(inputs, draws, strict=True)]
            )
        if scenario.attack.kind == "label_flip" and self.world.attacks[self.node]:
            targets = flipped(data.shape, targets)
        return inputs, targets

    def forward(self, position, inputs):
        self.module.train()
        for layer in self.module.modules():
            if len(inputs) == 1 and isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.eval()
        seed, key = self.world.scenario.seed, (self.node, self.trainings, position)
        untraced_seed = integer_seed(seed, "noise", *key)
        with KeyedNoise(seed, *key) if self.world.traced else seeded(untraced_seed, torch.device("cpu")):
            return self.call(inputs)

    def train(self, start, lr, correction=None):
        """The trained model. `mean_gradient` is then the mean of the corrected gradients."""
        if not self.has_data:
            return start
        train, gradients = self.world.scenario.train, []
        self.load(start)
        anchors = [each.detach().clone() for each in self.parameters]
        self.optimizer.param_groups[0]["lr"] = lr
        for position, rows in enumerate(self.world.minibatches.rows(self.node, self.trainings)):
            inputs, targets = self.batch(position, rows[rows >= 0])
            self.optimizer.zero_grad()
            self.objective(self.forward(position, inputs), targets).backward()
            # The proximal term's gradient does not pass through a parameter's hooks.
            for each, anchor in zip(self.parameters, anchors, strict=True) if train.proximal else ():
                each.grad = train.proximal * (each.detach() - anchor) + (
                    0 if each.grad is None else each.grad
                )
            if train.clip:
                torch.nn.utils.clip_grad_norm_(self.parameters, train.clip)
            if correction is not None:
                pieces = correction.split([each.numel() for each in self.parameters])
                for each, piece in zip(self.parameters, pieces, strict=True):
                    each.grad = piece.view_as(each) + (0 if each.grad is None else each.grad)
                decayed = [each.grad + train.weight_decay * each.detach() for each in self.parameters]
                gradients.append(torch.cat([each.flatten() for each in decayed]))
            self.optimizer.step()
        self.trainings += 1
        self.mean_gradient = torch.stack(gradients).mean(0) if gradients else None
        return self.vector()

    def test_loss(self, model):
        self.load(model)
        with torch.no_grad():
            self.module.eval()
            outputs = self.call(as_tensor(self.world.data.test_x))
        return float(
            mean_loss(self.world.data.shape.task, outputs.detach(), torch.tensor(self.world.data.test_y))
        )
