"""`fusewatch reduce`."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from fusewatch.app.cli import options
from fusewatch.app.cli.measuring import request_from
from fusewatch.app.tables import text
from fusewatch.db.errors import InputError


def reduce(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder for the report.")],
    models: options.Models = None,
    zoo: options.Zoo = None,
    variants: options.Variants = None,
    build: options.BuildName = "current",
    old: Annotated[str | None, Option("--old", metavar="BUILD", help="The build without the fault.")] = None,
    new: Annotated[str | None, Option("--new", metavar="BUILD", help="The build with the fault.")] = None,
    variant: options.Variant = "fused",
    metric: options.Metric = None,
    real_values: Annotated[
        bool, Option("--real-values", help="Allow real weights and inputs, where the fault needs them.")
    ] = False,
    bisect: Annotated[bool, Option("--bisect", help="Also find the first bad release.")] = False,
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: Annotated[float, Option("--budget", metavar="SECONDS", help="When to stop cutting.")] = 300,
    threads: options.Threads = None,
) -> None:
    """Cut a model down to the smallest graph that is wrong, fails or is slower, and write a bug report."""
    from fusewatch.runner.prepare.client import Preparer

    if not 0 < budget < float("inf"):
        raise InputError(f"--budget is a number of seconds above 0, not {budget:g}.")
    request = request_from(models, zoo, config, pattern, dim, threshold, None, threads, metric)
    # It starts first, so that its imports and ours overlap.
    with Preparer() as preparer:
        from fusewatch.app.cli.progress import StepLine
        from fusewatch.app.tables.terminal import print_text
        from fusewatch.runner.explain.culprits import plan_explanation
        from fusewatch.runner.reduce.reducing import Order, reduce_model

        start = time.monotonic()
        planning = plan_explanation(request, options.split_names(variants), build, old, new, variant)
        with planning as plan, closing(StepLine()) as line:
            reduced = reduce_model(
                plan, request, Order(output, budget, real_values, bisect), preparer, line.show
            )
    took = f"{time.monotonic() - start:.0f} s"
    early = f", when {reduced.stopped_by} stopped the search" if reduced.stopped_by else ""
    values = (
        "It holds real weights or inputs"
        if reduced.has_real_values
        else "It holds none of your names, weights or inputs"
    )
    lines = [
        f"{reduced.title}.",
        f"Cut from {text.count(reduced.nodes_before, 'node')} to {reduced.nodes:,} in {took}{early}.",
        *reduced.cause,
        "",
        "In a fresh process, repro.py printed:",
        *(f"  {each}" for each in text.log_tail(reduced.printed)),
        "",
        f"Wrote {', '.join(reduced.files)} into {text.inert(str(output))}. {values}.",
        "Paste report.md into the bug report, and attach the rest.",
    ]
    print_text("\n".join(lines) + "\n")
    if reduced.stopped_by == "Ctrl-C":
        raise KeyboardInterrupt
