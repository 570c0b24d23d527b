"""What each night brings to a comparison with any other, so that a browser can finish one with no server.

There are too many pairs of nights to judge ahead. assets/nights.js does the arithmetic that is left, which is
that of compare.py, costs.py and imported.py, and a test holds the two together.
"""

import math
import shlex
from collections.abc import Collection
from dataclasses import asdict

from fusewatch.db.document import Run
from fusewatch.db.document.base import fingerprint
from fusewatch.db.document.comparison import MAIN_VALUE, OTHER_LIBRARIES
from fusewatch.db.document.metrics import COSTS, METRICS, MODEL_SIZE, RATE, Metric, is_custom, metric_named
from fusewatch.runner.accuracy.verdict import WORSE_FACTOR, values_are_out
from fusewatch.runner.history.commands import build_name, command_for
from fusewatch.runner.history.compare import Comparer, rate_variance
from fusewatch.runner.history.costs import CALL_DRIFT_SD, COST_DRIFT
from fusewatch.runner.history.drift import (
    DEFAULT_RATE_DRIFT,
    DEFAULT_RATIO_DRIFT,
    RUNS_READ,
    RUNS_TO_LEARN_FROM,
    drift_freedom,
)
from fusewatch.runner.history.frame import NO_TRACK, History, Point, points_of
from fusewatch.runner.history.imported import GONE, HOP_MARGIN, HOPS, Surroundings, stands_alone
from fusewatch.runner.history.installed import DEVIATIONS_BETWEEN_RUNS, MOVED
from fusewatch.runner.history.stored import Stored, accuracy_between, results_of
from fusewatch.runner.timing.statistics import INTERVAL_ERROR_RATE, MAX_MARGIN, ratio_variance, t_quantile
from fusewatch.runner.timing.stopping import error_rate_of


def rules(row_counts: Collection[int]) -> dict[str, object]:
    """Returns the constants, and Student's quantiles for any table that nights of these sizes can make."""
    sizes = range(max(1, min(row_counts, default=1)), 2 * max(row_counts, default=0) + 1)

    def quantiles(freedom: float, metric: Metric) -> dict[str, float]:
        of_table = {str(size): t_quantile(freedom, error_rate_of(metric, size)) for size in sizes}
        return {"interval": t_quantile(freedom, INTERVAL_ERROR_RATE), **of_table}

    freedoms = {0: math.inf} | {
        runs: drift_freedom(runs) for runs in range(RUNS_TO_LEARN_FROM, RUNS_READ + 1)
    }
    return {
        "metrics": {name: asdict(each) | {"is_exact": each is MODEL_SIZE} for name, each in METRICS.items()},
        # By the number of runs that the drift was learnt from.
        "quantiles": {
            kind: {str(runs): quantiles(freedom, metric) for runs, freedom in freedoms.items()}
            for kind, metric in (("rate", RATE), ("costs", COSTS[0]))
        },
        "rateDrift": DEFAULT_RATE_DRIFT.sd,
        "ratioDrift": DEFAULT_RATIO_DRIFT.sd,
        "costDrift": COST_DRIFT,
        "callDrift": CALL_DRIFT_SD,
        "mostMargin": MAX_MARGIN,
        "worseFactor": WORSE_FACTOR,
        "mainValue": MAIN_VALUE,
        "hopMargin": HOP_MARGIN,
        "otherLibraries": OTHER_LIBRARIES,
        "deviations": DEVIATIONS_BETWEEN_RUNS,
        "notes": {"hops": HOPS, "gone": GONE, "moved": MOVED},
    }


def night_summary(history: History, run: Run) -> dict[str, object]:
    comparer = Comparer(history, run, run)
    ends = points_of(comparer.frame.drop_duplicates("rate_track", keep="last"))
    drifts = {
        _track(history, point): [ratios and ratios.sd, rates.sd, comparer.runs_in_track(point)]
        for point in ends
        if (rates := comparer.drift([point], of_ratios=False))
        for ratios in [comparer.drift([point], of_ratios=True)]
    }
    around = Surroundings(history, run) if stands_alone(run) else None
    return {
        "standsAlone": around is not None,
        "complete": run.complete,
        "filter": run.filter,
        "threads": run.threads,
        "drifts": drifts,
        "results": [
            _result(history, each, comparer.point_of(each)) | (_imported(around, each) if around else {})
            for each in results_of(run)
        ],
    }


def _imported(around: Surroundings, stored: Stored) -> dict[str, object]:
    points = {}
    for name, change in stored.row.metrics.items():
        noise = around.noise_at(stored, metric := metric_named(name))
        points[name] = {
            "value": change.new,
            "threshold": change.threshold_pct or stored.run.threshold_of(metric),
            "level": around.level_at(stored.row, metric, stored.run),
            "drift": noise.drift.sd,
            "runs": noise.points,
            "hop": noise.hop,
        }
    return {"points": points}


def _track(history: History, point: Point) -> str:
    """Names the point's track in a way that does not depend on which nights were read."""
    root = point.yardstick and history.tie(point.series, RATE, point.yardstick)[0]
    return f"{point.series.id} {root}"


def _result(history: History, stored: Stored, point: Point | None) -> dict[str, object]:
    run, row, result = stored.run, stored.row, stored.result
    accuracy, alike = (accuracy_between(old, stored)[0] for old in (None, stored))
    summary: dict[str, object] = {
        "row": fingerprint(row.id),
        "name": [history.reader.repairs.name_of(row.case), row.batch or 1, result.variant],
        "batch": row.batch,
        # What tells it from a namesake.
        "spelt": " ".join(
            [
                row.precision or "",
                *(f"{name}={'x'.join(map(str, shape))}" for name, shape in row.shapes.items()),
            ]
        ),
        "workload": fingerprint(row.precision, row.shapes),
        "model": fingerprint(result.model_id, result.free_dims),
        "machine": [stored.machine.kind, stored.machine.cpu],
        "rate": stored.rate,
        "threshold": row.threshold_pct,
        "anchor": stored.anchor and fingerprint(stored.anchor),
        "anchorRate": row.rate_old,
        "ratioVariance": ratio_variance(row.low_pct, row.high_pct, row.rounds),
        "rateVariance": rate_variance(result.round_rates),
        # Against an old side that is well, and against one that is just as wrong.
        "accuracy": [accuracy, alike],
        "stored": [row.accuracy, row.doubt],
        "undownloaded": row.unmeasured == "undownloaded",
        "failedStep": result.failure and (result.failed_step or "unknown"),
        "wrong": {
            fingerprint(check.name): {
                "fault": check.fault,
                "detail": fingerprint(check.detail),
                "error": check.rms_error,
                "valuesAreOut": values_are_out(check),
            }
            for check in stored.outputs
            if not (check.passed or check.unstable)
        },
        "gate": row.gate,
        "costs": {
            name: [
                change.old,
                change.new,
                change.threshold_pct or run.threshold_of(metric_named(name)),
                _short(ratio_variance(change.low_pct, change.high_pct, row.rounds)),
                change.threshold_pct is not None,
            ]
            for name, change in row.metrics.items()
            if (name in METRICS or is_custom(name)) and name != RATE.name
        },
        "explain": [
            command_for(row, "explain", "--variant", result.variant),
            shlex.quote(build_name(result, run.rebuild)),
            run.rebuild and run.rebuild.commit and shlex.quote(f"git:{run.rebuild.commit:.12}"),
        ]
        if run.kind == "nightly" and row.is_onnx
        else None,
    }
    if custom := [*map(metric_named, filter(is_custom, row.own_metrics))]:
        summary["custom"] = {
            each.name: asdict(each) | {"is_own_timing": each.is_own_timing} for each in custom
        }
    if not row.is_our_timing:
        summary["isSelfTimed"] = True
    if row.installed:
        summary["installed"] = row.installed
    if point is None:
        return summary
    machines = [point.series, *history.on_other_machines(point.series)]
    return summary | {
        "series": point.series.id,
        "isRefuted": point.is_refuted,
        "yardstick": point.yardstick,
        "track": None if point.track == NO_TRACK else _track(history, point),
        "ties": [
            [each.id, *history.tie(each, RATE, point.yardstick)] for each in machines if point.yardstick
        ],
    }


def _short(variance: float | None) -> float | None:
    """Further digits would be a third of a night's file."""
    return variance and float(f"{variance:.5g}")
