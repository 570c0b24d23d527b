import pytest

from fusewatch.runner.processes.child import without_secrets

MADE_UP = "a1" * 18


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "x") for name in ["GITHUB_TOKEN", "HF_TOKEN", "INPUT_API-KEY", "AWS_SECRET_ACCESS_KEY"]),
        *((name, "x") for name in ["CI_JOB_JWT", "SSH_AUTH_SOCK", "npm_config__authToken", "MYSQL_PWD"]),
        *((name, "x") for name in ["FUSEWATCH_DB", "PGPASSWORD", "PGHOST", "SQLALCHEMY_DATABASE_URI"]),
        ("RESULTS", "postgresql+psycopg://db.example/results"),
        ("RESULTS", "sqlite:///results.db"),
        ("RESULTS", "host=db.example password=x"),
        ("PIP_INDEX_URL", "https://me:x@index.example/simple"),
        ("BOT", f"ghp_{MADE_UP}"),
        ("HUB", f"hf_{MADE_UP}"),
    ],
)
def test_tokens_and_database_addresses_are_dropped(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert name not in without_secrets()


@pytest.mark.parametrize(
    "name",
    [
        *["PATH", "PWD", "OLDPWD", "HOME", "PYTHONPATH", "LD_LIBRARY_PATH", "OMP_NUM_THREADS"],
        "FUSEWATCH_FORM",
        *["TOKENIZERS_PARALLELISM", "CUDA_VISIBLE_DEVICES", "MIOPEN_USER_DB_PATH", "MIGRAPHX_TRACE_PASSES"],
    ],
)
def test_ordinary_variables_are_kept(monkeypatch, name):
    monkeypatch.setenv(name, "/opt/python@3.12/lib")
    assert without_secrets()[name] == "/opt/python@3.12/lib"


def test_telemetry_is_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert without_secrets()["ORT_DISABLE_TELEMETRY"] == "1"


def test_children_use_our_cache(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEWATCH_CACHE", "relative")
    assert without_secrets()["FUSEWATCH_CACHE"] == str(tmp_path / "relative")
