"""The result document: what is stored, printed as JSON, and rendered by every table and page."""

from fusewatch.db.document.comparison import (
    Accuracy,
    Between,
    Comparison,
    CostChange,
    Doubt,
    Loss,
    OutputCheck,
    Phase,
    Result,
    Speed,
    Standing,
    Verdict,
    row_verdict,
    run_verdict,
)
from fusewatch.db.document.machine import Machine
from fusewatch.db.document.run import Pin, PullRequest, Run, RunKind, RunState, Shard

__all__ = [
    "Accuracy",
    "Between",
    "Comparison",
    "CostChange",
    "Doubt",
    "Loss",
    "Machine",
    "OutputCheck",
    "Phase",
    "Pin",
    "PullRequest",
    "Result",
    "Run",
    "RunKind",
    "RunState",
    "Shard",
    "Speed",
    "Standing",
    "Verdict",
    "row_verdict",
    "run_verdict",
]
