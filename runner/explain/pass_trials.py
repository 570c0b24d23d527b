"""A side with Fusewatch's own passes, fused again and again with some of them disabled."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from fusewatch.runner.config.variant_schema import OWN_PASSES
from fusewatch.runner.config.variants import Variant
from fusewatch.runner.explain.search import Disabled
from fusewatch.runner.explain.trials import Examine, Trials
from fusewatch.runner.measure.plan import Side
from fusewatch.runner.measure.workbench import Workbench
from fusewatch.runner.prepare.prepared import Prepared
from fusewatch.runner.timing.launch import Launch


class PassTrials(Trials):
    def __init__(
        self,
        side: Side,
        prepared: Prepared,
        bench: Workbench,
        examine: Examine,
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(bench.launch(side, prepared), bench, examine, tell)
        self._side, self._prepared = side, prepared

    def launch(self, disabled: Disabled = frozenset(), **settings: Any) -> Launch:
        variant = self._side.variant
        names = [*variant.settings.disabled_passes, *sorted(disabled)]
        changed = variant.settings.model_copy(update={"disabled_passes": names, **settings})
        return self._bench.launch(
            dataclasses.replace(self._side, variant=Variant(variant.name, changed)), self._prepared
        )

    def all_names(self) -> list[str]:
        return list(OWN_PASSES)

    def active(self, disabled: Disabled, besides: Sequence[str] = ()) -> list[str]:
        as_it_is = self.outcome(disabled).signature
        others = (name for name in OWN_PASSES if name not in besides)
        return [name for name in others if self.outcome(disabled | {name}).signature != as_it_is]
