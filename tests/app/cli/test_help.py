import pytest

from support.commands import fusewatch


@pytest.mark.parametrize(("command", "shown"), [([], "report"), (["run"], "Measure each variant")])
def test_help_imports_nothing_heavy(tmp_path, command, shown):
    done = fusewatch(*command, "--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "typer" in imported
    assert not imported & {"sqlalchemy", "numpy", "pandas", "dash", "onnx", "onnxruntime"}
    assert not list(tmp_path.iterdir())


def test_a_listing_imports_no_graph_library(tmp_path):
    variables = {"PYTHONPROFILEIMPORTTIME": "1", "FUSEWATCH_CACHE": str(tmp_path)}
    done = fusewatch("cache", "list", cwd=tmp_path, env=variables)
    assert "Last used" in done.stdout and "onnx_ir" not in done.stderr
