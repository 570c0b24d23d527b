from fusewatch.db.document.run import HISTORY_KINDS
from fusewatch.db.queries.history import Span
from support.nights import Nights, nightly_row


def test_a_window_of_nights_is_read_alike_on_both_engines(db):
    nights = Nights(db, noise=0)
    nights.store(nightly_row(yardstick=None), kind="import", zoo=None)
    for accuracy in ("passed", "passed", "failed"):
        nights.store(nightly_row(variant="unfused"), nightly_row(accuracy=accuracy))
    nights.confirm(1, "same")
    nights.update()
    with db.reading_history() as reader:
        assert reader.zoos() == ["synthetic", None]
        assert [each.document.run for each in reader.up_to(HISTORY_KINDS, None, None, 9)] == ["night-0"]
        window = reader.up_to(HISTORY_KINDS, "synthetic", reader.find("night-2"), 9)
        assert [each.document.run for each in window] == ["night-1", "night-2"]
        [latest] = reader.after(HISTORY_KINDS, window[-1], 9)
        assert reader.latest("nightly", 1) == [latest]
        assert reader.variants(window) == {("fused", "fused"), ("unfused", "unfused")}
        assert list(reader.points(window, ["fused"])["run"]) == window
        [fused] = set(reader.points(window, ["fused"])["series"])
        assert list(reader.points(spans=[Span(fused, until=latest.at, last=2)])["run"]) == window
        assert list(reader.points(spans=[Span(fused, since=window[0].at, first=2)])["run"]) == window
        assert len(reader.points(reader.between("confirm", latest.at))) == 1
    with db.reading_alert_groups() as reader:
        alerts = reader.newest_open(5)
        assert (alerts.count, alerts.group_count, alerts.newest[0].kind) == (1, 1, "tolerance")


def test_points_that_were_read_before_follow_an_import_that_replaces_them(db):
    nights = Nights(db, noise=0)
    nights.play(1, nightly_row())

    def thresholds():
        with db.reading_history() as reader:
            return reader.points(reader.latest("nightly", 1))["rate_threshold_pct"].tolist()

    assert thresholds() == [3]
    with db.importing() as importing:
        importing.remove_rows("night-0", ["resnet/fused"])
        importing.add_run(nights.latest.model_copy(update={"rows": [nightly_row(threshold_pct=5)]}))
    assert thresholds() == [5]
