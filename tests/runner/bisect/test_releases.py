import zipfile

import pytest

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.bisect.candidates import releases_between


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of wheels, which uv's settings name as the only source."""
    for version in ("0.9", "1.0", "1.2", "1.9", "1.10", "1.11rc1", "1.11", "2.0", "2.1"):
        python = ">=3.60" if version == "1.9" else ">=3.8"
        with zipfile.ZipFile(tmp_path / f"toy_runtime-{version}-py3-none-any.whl", "w") as wheel:
            metadata = (
                f"Metadata-Version: 2.1\nName: toy-runtime\nVersion: {version}\nRequires-Python: {python}\n"
            )
            wheel.writestr(f"toy_runtime-{version}.dist-info/METADATA", metadata)
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{tmp_path}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))


def test_releases_come_in_order_from_the_users_index_whatever_python_they_need(index):
    line = releases_between("toy-runtime==1.0", "Toy_Runtime==2.0.0", 60)
    assert [each.build.partition("==")[2] for each in line] == ["1.0", "1.2", "1.9", "1.10", "1.11", "2.0.0"]


def test_a_package_that_the_index_lacks_is_named(index):
    with pytest.raises(JobError, match="no release of absent"):
        releases_between("absent==1", "absent==2", 60)


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [("a==1", "b==2", "one package"), ("a==2", "a==1", "earlier release"), ("a==1.*", "a==2", "in full")],
)
def test_ends_that_make_no_line_are_refused(index, good, bad, complaint):
    with pytest.raises(InputError, match=complaint):
        releases_between(good, bad, 60)
