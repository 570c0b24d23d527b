import sys
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.build import Build
from fusewatch.runner.config.variants import VariantSettings
from fusewatch.runner.reduce.bench import Setup
from fusewatch.runner.reduce.report import publish
from fusewatch.runner.reduce.script import Needs, side_of, without_paths
from fusewatch.runner.timing.launch import Launch


def test_no_path_or_secret_of_a_variant_reaches_the_script():
    words = [
        "sh",
        "-c",
        "python /hidden/lr=1/tool.py {input} {output}",
        "--api-key=hidden",
        "--token",
        "hidden",
        "-O2",
    ]
    variant = VariantSettings(transform=words, session={"a.url": "https://hidden.invalid", "a.count": "2"})
    launch, needs = (
        Launch(Build("current", Path(sys.executable), ""), variant, Path(), Path(), 1, [0], 1),
        Needs(),
    )
    written = repr(side_of(Setup(launch, pins=False), False, needs))
    assert "hidden" not in written and all(
        part in written for part in ("own('tool.py')", "{input}", "-O2", "'2'")
    )
    assert needs.own_files == {"tool.py": Path("/hidden/lr=1/tool.py")} and len(needs.variables) == 3


def test_what_is_printed_keeps_only_the_last_part_of_a_path():
    text = "/home/a b/c d/x.py PATH=/usr/bin:/opt/hidden/bin file:///srv/hidden/y cwd /home/a b, 1/2"
    assert (
        without_paths(text, [Path("/home/a b/c d"), Path("/home/a b")])
        == "x.py PATH=bin:bin file:y cwd folder, 1/2"
    )


def test_only_the_unchanged_files_of_an_earlier_report_are_replaced(tmp_path):
    (draft := tmp_path / "draft").mkdir()
    out = tmp_path / "out"
    for name in ("report.md", "expected.npz"):
        (draft / name).write_text("first")
    publish(draft, out, None)
    (out / "model.data").write_text("mine")
    (draft / "expected.npz").unlink()
    publish(draft, out, None)
    assert sorted(each.name for each in out.glob("[!.]*")) == ["model.data", "report.md"]
    (out / "report.md").write_text("edited")
    with pytest.raises(InputError, match=r"holds report\.md, which would be replaced"):
        publish(draft, out, None)
    assert (out / "report.md").read_text() == "edited"
