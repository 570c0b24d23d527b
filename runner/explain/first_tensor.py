"""Finds the first tensor that leaves tolerance.

Marking the source graph's tensors as outputs would block the very fusion at fault. So the side is compiled as
it is, and the tensors of the graph that comes out are marked, which then runs with optimisation off.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from fusewatch.db.document import OutputCheck
from fusewatch.runner.measure.workbench import Workbench
from fusewatch.runner.processes.child import ChildError
from fusewatch.runner.timing.launch import Launch
from fusewatch.runner.worker.tensors import Tensors

Check = Callable[[Tensors, Tensors], list[OutputCheck]]


def first_wrong_tensor(
    faulty: Launch, reference: Launch, cured: Launch | None, bench: Workbench, check: Check
) -> str:
    try:
        wanted, _ = _all_tensors(reference, reference.model, bench)
        wrong = _wrong_tensors(faulty, wanted, bench, check)
        # An optimizer may give an old name to a new value. That shows in the cured graph too.
        harmless = _wrong_tensors(cured, wanted, bench, check) if cured else {}
    except ChildError as error:
        return f"The tensors inside the graph could not be compared: {error}"
    for name, (op, found) in wrong.items():
        if name not in harmless:
            how = found.detail or f"off by up to {found.max_abs_error or float('inf'):.3g}"
            return f"The first tensor out of tolerance is {name}, computed by {op}: {how}."
    return "No tensor of the compiled graph is out of tolerance when that graph is run again on its own."


def _wrong_tensors(
    launch: Launch, wanted: Tensors, bench: Workbench, check: Check
) -> dict[str, tuple[str, OutputCheck]]:
    """In the order of the compiled graph, each with the op that computes it."""
    graph = bench.new_folder() / "graph.onnx"
    with launch.start() as worker:
        launch.save_graph(worker, graph)
    tensors, producers = _all_tensors(launch, graph, bench)
    shared = {name: wanted[name] for name in producers if name in tensors and name in wanted}
    return {
        found.name: (producers[found.name], found) for found in check(tensors, shared) if not found.passed
    }


def _all_tensors(launch: Launch, graph: Path, bench: Workbench) -> tuple[Tensors, dict[str, str]]:
    exposed, producers = bench.preparer.expose(graph, bench.new_folder())
    as_it_is = launch.variant.model_copy(update={"optimization": "off"})
    probe = bench.probe_again(dataclasses.replace(launch, model=exposed, variant=as_it_is))
    if isinstance(probe, ChildError):
        raise probe
    return probe.outputs(), producers
