"""The contract of a pass: it looks at each node once, and rewrites it or says why not."""

import abc
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import onnx_ir as ir

from fusewatch.runner.fusion.graph import detached_nodes
from fusewatch.runner.fusion.regions import UnsupportedError


@dataclass
class PassReport:
    """What one pass did. Each entry names a node, and says what was done to it or why nothing was."""

    name: str
    changes: list[str] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)
    # How many of `declined` have each reason.
    reasons: Counter[str] = field(default_factory=Counter)
    # For each reason, the first node that has it.
    examples: dict[str, str] = field(default_factory=dict)

    def decline(self, what: str, reason: object) -> None:
        self.declined.append(f"{what}: {reason}")
        self.reasons[str(reason)] += 1
        self.examples.setdefault(str(reason), what)


def label(node: ir.Node) -> str:
    return f"{node.op_type} {node.outputs[0].name}"


class Rewrite(ir.passes.InPlacePass):
    name: ClassVar[str]
    # Whether users come before their producers.
    backwards: ClassVar[bool] = False
    # Whether a value may come to be computed after one of its users, so that the graph needs sorting.
    moves_values: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.report = PassReport(self.name)

    @abc.abstractmethod
    def rewrite(self, node: ir.Node) -> str | None:
        """Returns what it did, if anything. To decline, it raises UnsupportedError before any edit."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        # What was declined in an earlier round may have been done since.
        self.report.declined, self.report.reasons, self.report.examples = [], Counter(), {}
        changes = len(self.report.changes)
        detached = detached_nodes(model.graph)
        # Subgraphs are left alone.
        for node in list(reversed(model.graph) if self.backwards else model.graph):
            if node in detached:
                continue
            name = label(node)
            try:
                if change := self.rewrite(node):
                    self.report.changes.append(f"{name}: {change}")
            except UnsupportedError as reason:
                self.report.decline(name, reason)
        model.graph.remove(detached, safe=True)
        detached.clear()
        modified = len(self.report.changes) > changes
        if modified and self.moves_values:
            model.graph.sort()
        return ir.passes.PassResult(model, modified)
