import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from fusewatch.app.tables.report import build_report
from fusewatch.app.tables.terminal import render_terminal
from support.showcase import REPRODUCE, awkward_text, every_verdict, showcase_row, showcase_run

LONG_NAME = "all-MiniLM-L6-v2/model_quantized"


def written(run, width=80, terminal=True, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    console = Console(file=stream, width=width, height=25, force_terminal=terminal, color_system=None)
    return render_terminal(build_report(run), console)


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("width", [40, 60, 72, 80, 200])
def test_names_numbers_and_commands_stay_whole(width, terminal):
    run = every_verdict()
    run.rows[0].case = LONG_NAME
    output = written(run, width, terminal)
    rates = output[: output.index("PASSED")]
    for row in build_report(run).tables[0].rows:
        assert row.test in rates
        assert all(word in rates for figure in row.figures for word in figure.split())
    assert f"    {REPRODUCE}\n" in output


@pytest.mark.parametrize("width", [40, 60, 72, 80])
def test_only_a_command_is_wider_than_the_terminal(width):
    lines = written(every_verdict(), width).splitlines()
    wide = [line.strip() for line in lines if cell_len(line) > width]
    assert wide[0] == REPRODUCE and [line.split()[1] for line in wide[1:]] == ["explain", "reduce"]


def test_a_long_name_keeps_the_columns_at_80_and_its_one_line_in_a_pipe():
    run = showcase_run([showcase_row(LONG_NAME, 100, 150, "faster")])
    figures = r" +1 +150\.00 +100\.00 +\+50\.00% +\+48\.8 to \+51\.2% +🔆 faster\n"
    assert re.search(f"{LONG_NAME}\n{figures}", written(run))
    assert re.search(f"{LONG_NAME}{figures}", written(run, terminal=False))


@pytest.mark.parametrize("terminal", [True, False])
def test_text_stays_text(terminal):
    output = written(awkward_text(), terminal=terminal)
    assert "[bold red]markup[/] :smile:" in output
    assert not set(output) & set("\x1b\x07\u202e😄")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_other_encodings_get_words_in_place_of_marks(encoding):
    output = written(awkward_text(), terminal=False, encoding=encoding)
    rows = [line for line in output.splitlines() if line.endswith("|slower, failed")]
    assert len(rows) == len(awkward_text().rows)
    assert len({len(row) for row in rows}) == 1
    assert rows[-1].startswith(r"\u6a21\u578b")


def test_the_verdict_leads_and_passing_rows_share_a_line():
    rows = [showcase_row(name, 100, 100, "same") for name in ("a", "b", "c")]
    rows[2].accuracy = "failed"
    lines = written(showcase_run(rows), terminal=False).splitlines()
    assert lines[0].startswith("Verdict: 🔴 regressed")
    assert [line for line in lines if "PASSED" in line] == ["✅ 2 rows: PASSED: within tolerance"]
    assert any(line.startswith("🔴 c: FAILED") for line in lines)
