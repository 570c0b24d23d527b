from datetime import UTC, datetime

from fusewatch.app.forges.comment_text import render_night
from fusewatch.app.forges.gitlab_ci import Pipeline
from fusewatch.db.document.alert import Alert, Night
from support.runs import make_row, make_run

NOW = datetime(2025, 1, 1, tzinfo=UTC)
NIGHT = Night(run="night", at=NOW, commit="a" * 40)


def alert(id, **fields):
    about = {"kind": "tolerance", "case": "net", "variant": "ours", "series": "s", "row": "r", "group": "g"}
    return Alert(id=id, first_bad=NIGHT, raised_at=NOW, **about | fields)


def test_alerts_that_are_on_are_listed_with_their_ids_and_their_text_stays_text():
    alerts = [
        alert("opened"),
        alert("known", triage="acknowledged", note="<b>\n# ours"),
        alert("meant", triage="dismissed"),
        alert("over", recovered=NIGHT),
    ]
    text = render_night(make_run([make_row()]), alerts, 2**14)
    assert text.startswith("## 1 open alert\n")
    assert [line.split("`")[1] for line in text.splitlines() if line.startswith("- ")] == ["opened", "known"]
    assert "(acknowledged: `<b> #` ours)" in text


def test_rows_give_way_to_alerts():
    text = render_night(make_run([make_row(case=f"net{n}") for n in range(50)]), [alert("opened")], 1000)
    assert len(text.encode()) <= 1000 and "`opened`" in text and "rows. The database holds everything" in text


def test_only_an_open_alert_asks_for_a_next_step():
    run = make_run([make_row()])
    assert "Run workflow" in render_night(run, [alert("opened")], 2**14)
    assert "`fusewatch-triage`" in render_night(run, [alert("opened")], 2**14, Pipeline().next_steps)
    assert "Next step" not in render_night(run, [alert("known", triage="acknowledged")], 2**14)
