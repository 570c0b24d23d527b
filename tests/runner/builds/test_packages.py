import logging
import os
import shutil
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fusewatch.db.errors import JobError
from fusewatch.runner.builds.environments import own_runtime_version
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.cache import list_cached
from fusewatch.runner.config.schema import Config

pytestmark = pytest.mark.integration

# A build back end that needs nothing from an index.
BACK_END = """
import pathlib, zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/tool-1-py3-none-any.whl", "w") as wheel:
        wheel.write("tool.py")
        wheel.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tool\\nVersion: 1\\n")
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    return "tool-1-py3-none-any.whl"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "back_end"\nbackend-path = ["."]\n'


def opened(name):
    with open_build(str(name), Config()) as build:
        return build


def test_a_release_is_installed_once_and_then_needs_no_index(wheels, evaluate):
    wheels.runtime("1.20.1")
    first = opened("onnxruntime==1.20.1")
    assert (first.name, first.runtime, first.commit) == ("onnxruntime==1.20.1", "onnxruntime 1.20.1", None)
    assert evaluate(first, "numpy.__version__") == "2.0.0"
    shutil.rmtree(wheels.folder)
    assert opened("onnxruntime == 1.20.1").python == first.python


def test_bytecode_is_compiled_beforehand(wheels):
    build = opened(wheels.make("tool", "1", {"never_imported.py": ""}))
    assert list(build.python.parents[1].rglob("never_imported.*.pyc"))


@pytest.mark.parametrize("name", ["onnxruntime==1.17.3", "pip:onnxruntime<1.18", "{wheel}", "tool==1"])
def test_an_old_runtime_gets_numpy_1(wheels, evaluate, name):
    wheels.make("tool", "1", {}, requires=["onnxruntime==1.17.3"])
    build = opened(name.format(wheel=wheels.runtime("1.17.3")))
    assert (build.runtime, evaluate(build, "numpy.__version__")) == ("onnxruntime 1.17.3", "1.26.4")


def test_another_package_gets_our_runtime(wheels):
    wheels.runtime("99.0")
    wheels.make("tool", "1", {})
    assert opened("tool==1").runtime == f"onnxruntime {own_runtime_version()}"


def test_a_runtime_under_another_name_is_not_overwritten(wheels):
    wheels.make("onnxruntime_gpu", "1.21.0", {"onnxruntime/__init__.py": '__version__ = "1.21.0"'})
    assert opened("onnxruntime-gpu==1.21.0").runtime == "onnxruntime 1.21.0"


def test_a_wheel_is_known_by_its_contents(wheels, evaluate):
    wheel = wheels.runtime("1.20.0", "first", folder=Path.cwd())
    first, times = opened(wheel.name), wheel.stat()
    assert opened(shutil.copy(wheel, wheels.folder)).python == first.python
    wheels.runtime("1.20.0", "again", folder=Path.cwd())
    os.utime(wheel, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert evaluate(opened(wheel.name), "onnxruntime.MARK") == "again"


@pytest.mark.parametrize("spec", ["./project", "tool @ {url}"])
def test_a_changed_folder_is_installed_again(wheels, evaluate, spec):
    project = Path("project").absolute()
    project.mkdir()
    for name, text in {"pyproject.toml": PROJECT, "back_end.py": BACK_END, "tool.py": "VALUE = 1"}.items():
        (project / name).write_text(text)
    name = "pip:" + spec.format(url=project.as_uri())
    assert opened(name).python == opened(name).python
    (project / "tool.py").write_text("VALUE = 2")
    assert evaluate(opened(name), "__import__('tool').VALUE") == "2"


def test_only_an_unpinned_spec_is_installed_again_after_a_while(wheels):
    wheels.runtime("1.20.0")
    pinned, _ = opened("pip:onnxruntime==1.20.0"), opened("pip:onnxruntime<1.21")
    wheels.runtime("1.20.1")
    assert opened("pip:onnxruntime<1.21").runtime == "onnxruntime 1.20.0"
    for cached in list_cached():
        os.utime(cached.folder / "inventory.json", (time.time() - 7200,) * 2)
    assert opened("pip:onnxruntime<1.21").runtime == "onnxruntime 1.20.1"
    assert opened("pip:onnxruntime==1.20.0").python == pinned.python
    assert len(list_cached()) == 2


def test_the_users_paths_and_project_files_change_nothing(wheels, monkeypatch):
    wheels.runtime("1.20.1")
    Path("onnxruntime.py").write_text("__version__ = 'shadow'")
    Path("overrides.txt").write_text(f"onnxruntime=={own_runtime_version()}")
    Path("uv.toml").write_text(f'override-dependencies = ["onnxruntime=={own_runtime_version()}"]')
    Path(".python-version").write_text("3.4")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setenv("UV_OVERRIDE", "overrides.txt")
    monkeypatch.setenv("FUSEWATCH_CACHE", str(Path.cwd() / "cache"))
    with open_build("onnxruntime==1.20.1", Config()) as build, build.start_worker(60) as worker:
        assert worker.call("runtime") == "onnxruntime 1.20.1"


@pytest.mark.parametrize("victim", ["env/lib/*/*/onnxruntime/data.bin", "env/pyvenv.cfg", "inventory.json"])
def test_a_truncated_environment_is_made_again(wheels, victim):
    wheels.runtime("1.20.1")
    first = opened("onnxruntime==1.20.1")
    os.truncate(next(first.python.parents[2].glob(victim)), 10)
    second = opened("onnxruntime==1.20.1")
    assert next(second.python.parents[1].rglob("data.bin")).stat().st_size == 100
    assert [cached.folder for cached in list_cached()] == [second.python.parents[2]]
    assert second.python != first.python


def test_a_failed_install_gives_the_end_of_its_log_and_leaves_nothing(wheels):
    with pytest.raises(JobError, match=r"(?s)Installing onnxruntime==0\.1 ended.*No solution found"):
        opened("onnxruntime==0.1")
    assert list_cached() == []


def test_a_runtime_that_cannot_be_imported_is_not_kept(wheels):
    wheels.make("onnxruntime", "1.20.0", {"onnxruntime/__init__.py": "raise ImportError('no libcuda')"})
    with pytest.raises(JobError, match="no libcuda"):
        opened("onnxruntime==1.20.0")
    assert list_cached() == []


def test_a_password_in_a_url_is_used_but_never_shown(wheels, caplog):
    caplog.set_level(logging.INFO)
    wheel = wheels.runtime("1.20.1")
    handler = partial(SimpleHTTPRequestHandler, directory=wheels.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        build = opened(f"pip:http://me:hunter2@{host}/{wheel.name}")
        with pytest.raises(JobError, match="404") as failure:
            opened(f"pip:http://hunter2@{host}/missing-1-py3-none-any.whl?token=hunter2")
        server.shutdown()
    assert (build.name, build.runtime) == (f"pip:http://{host}/{wheel.name}", "onnxruntime 1.20.1")
    assert "hunter2" not in f"{failure.value} {caplog.text} {list_cached()}"


@pytest.mark.parametrize("as_file", [True, False])
def test_a_wheel_for_python_3_9_gets_that_or_asks_for_it(wheels, evaluate, as_file):
    wheel = wheels.runtime("1.20.1", tag="cp39-none-any")
    try:
        build = opened(wheel if as_file else "onnxruntime==1.20.1")
    except JobError as error:
        assert "needs Python 3.9, which uv could not find" in str(error)
        pytest.skip("Python 3.9 is not installed")
    assert evaluate(build, "sys.version_info[:2]") == "(3, 9)" != str(sys.version_info[:2])


@pytest.mark.parametrize("version", ["1.17.3", "1.23.2"])
def test_a_real_release_works(version):
    assert opened(f"onnxruntime=={version}").runtime == f"onnxruntime {version}"


def test_setuptools_installs_no_file_that_was_deleted():
    Path("tool").mkdir()
    Path("pyproject.toml").write_text('[project]\nname = "tool"\nversion = "1"\n')
    for name in ("__init__", "gone"):
        Path(f"tool/{name}.py").touch()
    first = opened("pip:.")
    assert opened("pip:.").python == first.python
    Path("tool/gone.py").unlink()
    assert list(first.python.parents[1].glob("lib/*/*/tool/gone.py"))
    assert not list(opened("pip:.").python.parents[1].glob("lib/*/*/tool/gone.py"))
