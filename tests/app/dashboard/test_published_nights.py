"""A published site compares two nights in the browser, and must say what the server would."""

import itertools
import json
import random
from datetime import date, timedelta

import pytest

from fusewatch.app.dashboard.pages import compare
from fusewatch.app.dashboard.publishing import publish
from fusewatch.app.transfer.files import import_files
from fusewatch.app.transfer.source import Settings
from fusewatch.db import Database
from fusewatch.db.document import OutputCheck
from fusewatch.db.document.metrics import METRICS, MetricChange
from support.browser import chromium, file_server, visit
from support.nights import Nights, nightly_row
from support.trees import drawn, find, words


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def model_nights(database, chance, folder):
    """Steps in any metric, moved and absent yardsticks, other machines, failures and gaps."""
    nights = Nights(database, noise=0.008)
    code, yardstick, cpu = {case: dict.fromkeys(METRICS, 1.0) for case in "abc"}, 0, "X"

    def row(case, has_yardstick):
        own, event = code[case], chance.choices(["", "wrong", "worse", "error", "model"], [24, 3, 1, 2, 1])[0]
        if chance.random() < 0.3:
            own[chance.choice([*METRICS, *["rate"] * 5])] *= chance.choice(
                [0.6, 0.9, 0.96, 1.04, 1.2, 1.35, 2.5]
            )
        costs = {}
        for name in list(METRICS)[1:] if has_yardstick else ():
            diff = 100 * (own[name] * own["rate"] ** METRICS[name].rate_power - 1)
            spread = {"low_pct": diff - 3, "high_pct": diff + 3, "threshold_pct": METRICS[name].threshold_pct}
            costs[name] = MetricChange(old=200, new=200 + 2 * diff, diff_pct=diff, verdict="same", **spread)
        error = {"wrong": 0.1, "worse": 0.5}.get(event)
        fault = chance.choice(["values", "values", "nan", "shape"])
        pace, margin = chance.uniform(0.8, 1.2), chance.choice([0.5, 1, 4])
        made = nightly_row(
            None if event == "error" else own["rate"] * pace,
            case,
            yardstick=f"y{yardstick}" if has_yardstick else None,
            new={"failure": "broke", "failed_step": "running"}
            if event == "error"
            else {"round_rates": [99, 101]},
            accuracy="error" if event == "error" else "failed" if error else "passed",
            outputs=[
                OutputCheck(name="y", passed=not error, fault=error and fault, rms_error=error, rms_limit=0.3)
            ],
            gate=[name for name, metric in METRICS.items() if metric.gates],
            metrics=costs,
            shapes={"x": [1 + (event == "model")]},
            rounds=5,
            low_pct=100 * own["rate"] - 100 - margin,
            high_pct=100 * own["rate"] - 100 + margin,
        )
        return made.model_copy(update={"rate_old": made.rate_old and made.rate_old * pace})

    runs = []
    for _ in range(45):
        event = chance.choices(
            ["", "move", "untied", "machine", "gap", "gone", "dip", "alone"], [24, 2, 1, 3, 2, 2, 2, 1]
        )[0]
        if event == "move":
            nights.tie(f"y{yardstick}", f"y{yardstick + 1}", chance.uniform(0.9, 1.1), cpu)
        yardstick += event in ("move", "untied")
        cpu = {"X": "Y", "Y": "X"}[cpu] if event == "machine" else cpu
        rows = [row(case, event != "alone") for case in ("ab" if event in ("gap", "gone") else "abc")]
        if len(runs) % 9 == 4:
            outage = {"speed": "skipped", "accuracy": "skipped", "doubt": "unchecked", "rate_old": None}
            failure = {"failure": "no download", "failed_step": "preparing"}
            rows[1] = nightly_row(None, "b", new=failure, unmeasured="undownloaded", **outage)
        rows[0] = rows[0].model_copy(update={"id": "resnet/fused", "case": "resnet"})
        runs.append(nights.store(*rows, cpu=cpu, complete=event != "gap").run)
        if event == "dip":
            nights.confirm(1, "same")
    return runs


READ_TABLE = """async ([old, newer, title]) => {
  fusewatch.go(fusewatch.withKeys(location.href, { old, new: newer }));
  while (!document.title.startsWith(title)) await new Promise((resolve) => setTimeout(resolve));
  const cells = (line) => [...line.cells].map((cell) => cell.textContent.trim());
  return [fusewatch.one(".headline .status").textContent, fusewatch.all(".line").map(cells).sort()];
}"""


def wander(chance, levels):
    """Gives one night's values of a benchmark: with steps, hops, and now and then without one."""
    if chance.random() < 0.25:
        levels[chance.choice([*levels])] *= chance.choice([0.5, 0.93, 1.05, 1.4, 2])
    hop = chance.choices([1, 1.6], [30, 1])[0]
    values = {name: level * hop * chance.gauss(1, 0.006) for name, level in levels.items()}
    return {name: value for name, value in values.items() if chance.random() < 0.9}


def benchmark_nights(database, chance, folder):
    nights, own = Nights(database), ["recall (%, higher)", "size (MB, lower)", "peak_memory"]
    levels = {"timed": dict.fromkeys(own, 300.0), "untimed": dict.fromkeys(own[:2], 300.0)}
    driver = {"hash": "0", "speed": 1}

    def row(case):
        if chance.random() < 0.2:
            driver.update(hash=f"{chance.random()}", speed=chance.choice([0.5, 0.95, 1, 1, 1.2]))
        speed = driver["speed"]
        metrics = {
            name: MetricChange(old=300 * speed, new=value * speed, threshold_pct=5, verdict="same")
            for name, value in wander(chance, levels[case]).items()
        }
        about = {"benchmark": "b", "accuracy": "skipped", "gate": ["rate", *metrics], "metrics": metrics}
        about["installed"] = {"driver": [f"driver {driver['hash']}"]}
        if case == "untimed":
            return nightly_row(None, case, rate_old=None, **about)
        return nightly_row(speed * (0.8 if nights.count % 12 > 7 else 1), case, rate_old=100 * speed, **about)

    return [nights.store(*map(row, levels)).run for _ in range(25)]


def imported_points(database, chance, folder):
    units = {"time": "ms", "recall": "%", "size": "MB", "peak_memory": "MB"}
    levels = {"timed": dict.fromkeys(units, 300.0), "untimed": dict.fromkeys([*units][1:3], 300.0)}
    levels["young"] = {"time": 5.0, "size": 9.0}
    for day in range(45):
        entries = []
        for case in [*levels][: 3 if day % 8 < 1 or day == 41 else 2]:
            values = wander(chance, levels[case])
            main = {"unit": "ms", "value": values.pop("time")} if "time" in values else {}
            metrics = [{"name": name, "unit": units[name], "value": value} for name, value in values.items()]
            entries.append({"name": case, **main, "metrics": metrics})
            if chance.random() < 0.05 or not (main or metrics):
                entries[-1] = {"name": case, "error": "broke"}
        (folder / "point.json").write_text(json.dumps(entries))
        when = {"commit": f"c{day}", "date": str(date(2026, 1, 1) + timedelta(day))}
        better = {"recall": "higher", "size": "lower"}
        import_files(database, [folder / "point.json"], Settings(better=better, **when))
    return [database.run_or_commit(f"c{day}").run for day in range(45)]


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("generate", "words_to_see"),
    [
        (model_nights, "slower faster same unsure worse failed error skipped FIXED downloaded"),
        (benchmark_nights, "slower faster same unsure worse better recall size"),
        (imported_points, "slower faster same unsure worse error added recall size"),
    ],
    ids=["models", "benchmarks", "imports"],
)
def test_the_browser_compares_any_two_nights_as_the_server_does(
    browser, tmp_path, generate, words_to_see, seed
):
    chance, seen = random.Random(seed), set()
    with Database(tmp_path / "results.db") as database:
        runs = generate(database, chance, tmp_path)
        commits = {run: database.run(run).commit for run in runs}
        publish(str(tmp_path / "results.db"), tmp_path / "site", with_logs=False)
        pairs = [*itertools.pairwise(runs), *chance.sample(list(itertools.permutations(runs, 2)), 100)]
        with (
            file_server(tmp_path / "site") as address,
            visit(browser, address, "/compare.html", logged_in=False) as page,
        ):
            for old, new in pairs:
                served = drawn(compare, database, old=old, new=new)
                lines = sorted(
                    [words(cell) for cell in line[2:] if cell] for line in find(served, "tr", "line")
                )
                title = f"{commits[new]} against {commits[old]} "
                verdict = words(find(find(served, "p", "headline")[0], "span")[0])
                assert page.evaluate(READ_TABLE, [old, new, title]) == [verdict, lines], title
                seen |= {word for line in lines for word in " ".join(line[-2:]).split()}
    assert set(words_to_see.split()) <= seen
