"""One side, compiled again and again with different optimizers or passes disabled."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusewatch.runner.config.variants import OWN_PASSES, Variant
from fusewatch.runner.explain.search import Disabled
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.probing import Probe
from fusewatch.runner.measure.workspace import Workspace
from fusewatch.runner.prepare.prepared import Census, Prepared
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch

_RULE_BASED = "RuleBasedTransformer"

# Runs a launch, and says whether its outputs are right.
Examine = Callable[[Launch], tuple[Probe | ChildError, bool]]

_SESSION_KEY = "optimization.disable_specified_optimizers"


@dataclass(frozen=True)
class Outcome:
    # Equal for trials that compile to the same graph, or fail in the same way.
    signature: str
    runs: bool
    is_right: bool
    op_ids: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def leaves_alone(self, ops: Sequence[str], other: "Outcome") -> bool:
        """Says whether both outcomes are known to have the same nodes of these op types."""
        return all(op in self.op_ids and self.op_ids[op] == other.op_ids.get(op) for op in ops)


class Trials:
    def __init__(
        self,
        launch: Launch,
        workspace: Workspace,
        examine: Examine,
        tell: Callable[[str], None],
    ) -> None:
        self._launch, self._workspace, self._examine, self._tell = launch, workspace, examine, tell
        self._outcomes: dict[Disabled, Outcome] = {}
        self._changed: dict[Disabled, list[str]] = {}

    def launch(self, disabled: Disabled = frozenset(), **settings: Any) -> Launch:
        variant = self._launch.variant
        names = [*variant.disabled_optimizers, *sorted(disabled)]
        return dataclasses.replace(
            self._launch, variant=variant.model_copy(update={"disabled_optimizers": names, **settings})
        )

    def outcome(self, disabled: Disabled) -> Outcome:
        if disabled not in self._outcomes:
            self._tell(f"trial {len(self._outcomes) + 1} with optimizers disabled")
            self._outcomes[disabled] = self.outcome_of(self.launch(disabled))
        return self._outcomes[disabled]

    def outcome_of(self, launch: Launch) -> Outcome:
        probe, is_right = self._examine(launch)
        if not isinstance(probe, Probe):
            return Outcome(str(probe), runs=False, is_right=False)
        census = probe.census or Census(ops={}, graph_id=repr(launch.variant))
        return Outcome(census.graph_id, runs=True, is_right=is_right, op_ids=census.op_ids)

    def all_names(self) -> list[str]:
        """Lists the optimizers, the most suspect first.

        A rule is more precise than its transformer, and a late transformer is more likely at fault than an
        early one, which only cleared its way.
        """
        transformers = self._transformers[::-1]
        return [*self._rules, *sorted(transformers, key=lambda name: _RULE_BASED in name)]

    def active(self, disabled: Disabled, besides: Sequence[str] = ()) -> list[str]:
        if disabled not in self._changed:
            logged = self._logged(self.launch(disabled))
            self._changed[disabled] = [name for name, did in logged.items() if did][::-1]
        changed = [name for name in self._changed[disabled] if name not in besides]
        rule_based = [name for name in changed if _RULE_BASED in name]
        other_rules = [name for name in self._rules if name not in besides] if rule_based else []
        rules = self._active_rules(disabled, other_rules)
        # A transformer stands in for its rules only where none of them is known to act.
        if not rules and not set(besides).intersection(self._rules):
            rules = rule_based
        return [*rules, *(name for name in changed if name not in rule_based)]

    def _active_rules(self, disabled: Disabled, names: Sequence[str]) -> list[str]:
        """Finds by halving the rules whose disabling changes the outcome, since the log names none."""
        if self.outcome(disabled.union(names)).signature == self.outcome(disabled).signature:
            return []
        if len(names) == 1:
            return list(names)
        half = len(names) // 2
        return self._active_rules(disabled, names[:half]) + self._active_rules(disabled, names[half:])

    @cached_property
    def _transformers(self) -> list[str]:
        # A model that crashes the runtime logs nothing, but any model makes it log the same names.
        harmless = dataclasses.replace(self._launch, model=self._workspace.trivial_model())
        return list(self._logged(harmless) | self._logged(self._launch))

    @cached_property
    def _rules(self) -> list[str]:
        with self._launch.start() as worker:
            return [name for name in worker.call("rule_names") if name not in self._transformers]

    def _logged(self, launch: Launch) -> dict[str, bool]:
        with contextlib.suppress(ChildError), launch.start() as worker:
            return dict(worker.call("transformers", model=launch.model, variant=launch.variant.model_dump()))
        return {}


class PassTrials(Trials):
    def __init__(
        self,
        side: Side,
        prepared: Prepared,
        workspace: Workspace,
        examine: Examine,
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(workspace.launch(side, prepared), workspace, examine, tell)
        self._side, self._prepared = side, prepared

    def launch(self, disabled: Disabled = frozenset(), **settings: Any) -> Launch:
        variant = self._side.variant
        names = [*variant.settings.disabled_passes, *sorted(disabled)]
        changed = variant.settings.model_copy(update={"disabled_passes": names, **settings})
        return self._workspace.launch(
            dataclasses.replace(self._side, variant=Variant(variant.name, changed)), self._prepared
        )

    def all_names(self) -> list[str]:
        return list(OWN_PASSES)

    def active(self, disabled: Disabled, besides: Sequence[str] = ()) -> list[str]:
        as_it_is = self.outcome(disabled).signature
        others = (name for name in OWN_PASSES if name not in besides)
        return [name for name in others if self.outcome(disabled | {name}).signature != as_it_is]


def without_optimizers(culprits: Disabled, trials: Trials) -> str:
    variant = trials.launch(culprits).variant
    lines = ["options = onnxruntime.SessionOptions()"]
    # The session key also serves C and C#, but older releases lack it, and they differ on the separator.
    for separator in ";,":
        value = separator.join(variant.disabled_optimizers)
        by_key = trials.launch(disabled_optimizers=[], session=variant.session | {_SESSION_KEY: value})
        if trials.outcome_of(by_key) == trials.outcome(culprits):
            lines.append(f"# In other languages, set the session key {_SESSION_KEY} to {json.dumps(value)}.")
            break
    names = json.dumps(variant.disabled_optimizers)
    return "\n".join(
        [*lines, f"session = onnxruntime.InferenceSession(model, options, disabled_optimizers={names})"]
    )


def without_passes(culprits: Disabled, trials: Trials) -> str:
    names = json.dumps(trials.launch(culprits).variant.disabled_passes)
    return f"fusewatch.runner.fusion.fuse(model, folder, disabled_passes={names})"


def without_optimisation() -> str:
    return (
        "options = onnxruntime.SessionOptions()\n"
        "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL\n"
        "session = onnxruntime.InferenceSession(model, options)"
    )
