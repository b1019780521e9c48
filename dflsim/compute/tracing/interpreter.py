"""Runs a recorded graph in the C++ interpreter behind TorchScript.

From Python, every tensor call gives up the GIL and takes it back, and threads lose a third of their time
to waking each other. The interpreter makes the same calls, with the same results, and gives it up once.
TorchScript is deprecated, so nothing depends on it: where it fails, the graph runs in Python.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx

_C: Any = torch._C

MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
"""The interpreter knows them by their position."""


def interpreted(graph: fx.Graph, constants: Mapping[str, Tensor]) -> Callable[..., Any] | None:
    """The graph as a function, or None if it has a call that the interpreter lacks."""
    try:
        compiled = _C._create_function_from_graph("kernel", _Translation(graph, constants).target)
    except AttributeError, RuntimeError, TypeError:
        return None

    def call(*arguments: Tensor) -> Any:
        # The optimizer would change the arithmetic after a few calls. The setting is the thread's own.
        with torch.jit.optimized_execution(False):
            return compiled(*arguments)

    return call


class _Translation:
    def __init__(self, graph: fx.Graph, constants: Mapping[str, Tensor]) -> None:
        self.target = _C.Graph()
        self._values: dict[fx.Node, Any] = {}
        for node in graph.nodes:
            self._values[node] = self._translate(node, constants)

    def _translate(self, node: Any, constants: Mapping[str, Tensor]) -> Any:
        if node.op == "placeholder":
            return self.target.addInput()
        if node.op == "get_attr":
            return self.target.insertConstant(constants[node.target])
        if node.op == "output":
            results = [self._values[each] for each in node.args[0]]
            packed = _C.TupleType([each.type() for each in results])
            return self.target.registerOutput(self._append("prim::TupleConstruct", results, [packed])[0])
        if node.target is operator.getitem:
            source, position = self._values[node.args[0]], node.args[1]
            if isinstance(source, list):
                return source[position]
            return self.target.insert("aten::__getitem__", [source, self.target.insertConstant(position)])
        schema = node.target._schema
        given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | node.kwargs
        inputs = [
            self._value(given.get(each.name, each.default_value), each.type) for each in schema.arguments
        ]
        outputs = self._append(schema.name, inputs, [each.type for each in schema.returns])
        return outputs[0] if len(outputs) == 1 else outputs

    def _value(self, argument: Any, expected: Any) -> Any:
        if isinstance(argument, fx.Node):
            return self._values[argument]
        if isinstance(argument, list | tuple):
            listed = expected.getElementType() if isinstance(expected, _C.OptionalType) else expected
            members = [self._value(each, listed.getElementType()) for each in argument]
            return self._append("prim::ListConstruct", members, [listed])[0]
        if isinstance(argument, torch.memory_format):
            argument = MEMORY_FORMATS.index(argument)
        return self.target.insertConstant(argument)

    def _append(self, name: str, inputs: list[Any], types: list[Any]) -> list[Any]:
        node = self.target.insertNode(self.target.create(name, inputs, len(types)))
        outputs = [output.setType(each) for output, each in zip(node.outputs(), types, strict=True)]
        if not name.startswith("prim::") and node.schema() == "(no schema)":
            raise TypeError(f"the interpreter has no match for {name}")
        return outputs
