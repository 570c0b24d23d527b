"""`fusewatch bisect`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusewatch.app.cli import options
from fusewatch.app.cli.measuring import open_executor, request_from
from fusewatch.app.cli.messages import say
from fusewatch.app.tables import text

if TYPE_CHECKING:
    from fusewatch.db.document import Run
    from fusewatch.runner.bisect.search import Candidate, Outcome

UNDECIDED_NAMED = 16


def bisect(
    good: Annotated[str, Option("--good", metavar="BUILD", help="git:REF or NAME==VERSION.")],
    bad: Annotated[str, Option("--bad", metavar="BUILD", help="A later commit, or a later release.")],
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="A file, an hf: address or a case's name.")
    ] = None,
    faster: Annotated[
        bool, Option("--faster", help="Find the build that brought a gain, where --bad is the faster end.")
    ] = False,
    metric: options.Metric = None,
    zoo: options.Zoo = None,
    variant: options.Variant = "fused",
    config: options.ConfigFile = None,
    pattern: options.Pattern = None,
    dim: options.Dims = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    threads: options.Threads = None,
    db: options.Db = options.DEFAULT_DB,
    format: options.Format = "table",
) -> None:
    """Find the first commit or release in which a model is slower, costlier, wrong or unable to run."""
    from fusewatch.runner.bisect.bisecting import bisect_builds

    request = request_from(
        [model] if model else [], zoo, config, pattern, dim, threshold, budget, threads, metric
    )
    with open_executor(db) as here:
        run, outcome = bisect_builds(here, request, good, bad, variant, faster)
    _print(run, outcome, faster, format)


def _print(run: "Run", outcome: "Outcome", faster: bool, format: options.Format) -> None:
    from fusewatch.app.tables.formats import print_run
    from fusewatch.app.tables.terminal import print_document, print_text

    sentences, commands = _conclusion(run, outcome, faster), _next_commands(outcome)
    plain = "\n".join([*sentences, *(f"{purpose}\n  {command}" for purpose, command in commands)])
    if format != "json":
        print_run(run, format)
    if format == "table":
        print_text(f"\n{plain}\n")
    elif format == "markdown":
        blocks = ["### Bisect", "\n".join(f"- {text.prose(sentence)}" for sentence in sentences)]
        blocks += [f"{purpose}\n\n{text.code_block([command], 'sh')}" for purpose, command in commands]
        print_document("\n" + "\n\n".join(blocks) + "\n")
    elif format == "json":
        document = run.model_dump(mode="json") | {"bisect": outcome.model_dump(mode="json")}
        print_document(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    else:
        say(plain)


def _conclusion(run: "Run", outcome: "Outcome", faster: bool) -> list[str]:
    from fusewatch.db.document.metrics import RATE, metric_named
    from fusewatch.runner.bisect.search import words_for

    ends = f"{_name(outcome.bad, titled=False)} against {_name(outcome.good, titled=False)}"
    metric = metric_named(outcome.metric)
    worse, better = (
        ("slower", "faster")
        if metric is RATE
        else (f"{word} in {metric.label}" for word in ("worse", "better"))
    )
    if not (outcome.symptom and outcome.last_good and outcome.first_bad):
        return [f"Nothing to bisect: {ends} {_no_symptom(run, metric.name, faster, worse, better)}"]
    symptom = {
        **dict.fromkeys(("speed", "cost"), f"is {worse} ({text.diff(outcome.diff_pct)})"),
        "gain": f"is {better} ({text.diff(outcome.diff_pct)})",
        "accuracy": "is out of tolerance",
        "error": "does not run",
    }[outcome.symptom]
    noun = "commit" if outcome.over == "commits" else "release"
    along = ", along first parents" if outcome.over == "commits" else ""
    good, bad = words_for(faster, metric.name).values()
    skips = sum(step.mark == "skipped" for step in outcome.steps)
    sentences = [
        f"{ends} {symptom}. Tried {text.count(len(outcome.steps), noun)} between them{along}"
        + (f", and skipped {skips}." if skips else "."),
        f"Last {good} {noun}: {_name(outcome.last_good)}",
    ]
    if undecided := outcome.undecided:
        sentences.append(f"The first {bad} {noun} is one of these {len(undecided) + 1:,}:")
        sentences += [f"  {_name(each)} (not judged)" for each in undecided[:UNDECIDED_NAMED]]
        if len(undecided) > UNDECIDED_NAMED:
            sentences.append(f"  {len(undecided) - UNDECIDED_NAMED:,} more (not judged)")
        sentences.append(f"  {_name(outcome.first_bad)} ({bad})")
    else:
        sentences.append(f"First {bad} {noun}: {_name(outcome.first_bad)}")
    if not outcome.confirmed:
        sentences.append(
            f"Comparing just those two does not confirm it: the change may be spread over several {noun}s."
        )
    return sentences


def _no_symptom(run: "Run", metric: str, faster: bool, worse: str, better: str) -> str:
    verdicts = {row.metrics[metric].verdict for row in run.rows if metric in row.metrics}
    if not verdicts:
        return f"has no {metric} to compare."
    if "unsure" in verdicts:
        return f"is not clearly {better if faster else worse}. A larger --budget may settle it."
    if faster:
        return f"is no {better}."
    hint = f" It is {better}, and --faster finds the build that made it so." if "better" in verdicts else ""
    is_all = any(len(row.gate) > 1 for row in run.rows)
    return f"is no {worse}{' and no less accurate, and it runs' if is_all else ''}.{hint}"


def _next_commands(outcome: "Outcome") -> list[tuple[str, str]]:
    commands = {
        "That commit is a merge. To search the branch that it brought in:": outcome.bisect_branch,
        "To learn why:": outcome.explain,
    }
    return [(purpose, text.inert(command)) for purpose, command in commands.items() if command]


def _name(candidate: "Candidate", titled: bool = True) -> str:
    return text.one_line(f"{candidate.build} {candidate.title if titled and candidate.title else ''}")
