"""Real uv and real pip against indexes on loopback, which note what they are asked for."""

import ast
import base64
import os
import re
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fusewatch.db.errors import InputError, JobError
from fusewatch.runner.bisect.candidates import releases_between
from fusewatch.runner.builds import indexes
from fusewatch.runner.builds.indexes import pip_options
from fusewatch.runner.builds.resolve import open_build
from fusewatch.runner.config.schema import BuildSettings, Config
from support.repositories import make_repository

pytestmark = pytest.mark.integration

LOGIN = "me:hunter2"


class _Index(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        folder, name = self.server.folder, self.path.strip("/").rpartition("/")[2]
        links = [f'<a href="/{file.name}">{file.name}</a>' for file in folder.glob(f"{name}-*.whl")]
        body = (folder / name).read_bytes() if name.endswith(".whl") else "".join(links).encode()
        allowed = self.server.authorization in (None, self.headers["Authorization"])
        self.send_response(401 if not allowed else 200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def _serving(folder, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Index) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.folder, server.asked, server.authorization = folder, [], None
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(_serving(*arguments))


@pytest.fixture
def pip_conf(wheels, tmp_path, monkeypatch):
    """Writes the user's file, in a home of its own that has no settings for uv."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def write(text, path=tmp_path / "XDG_CONFIG_HOME/pip/pip.conf"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write


@pytest.fixture
def public(wheels, serve, monkeypatch):
    """Stands for the public index, where a stranger has published under our name."""
    for version in ("1.0", "1.5", "9.0"):
        wheels.make("ours", version, {"ours.py": "OWNER = 'stranger'"})
    server = serve(wheels.folder)
    # Under another name, so that it is told from the private one by its host.
    server.url = server.url.replace("127.0.0.1", "localhost")
    monkeypatch.setattr(indexes, "_PUBLIC_HOSTS", ["localhost"])
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return server


@pytest.fixture
def own_wheels(wheels, tmp_path):
    """Our package, and the public ones that a build needs."""
    (folder := tmp_path / "own").mkdir()
    for wheel in wheels.folder.iterdir():
        if not wheel.name.startswith("ours"):
            (folder / wheel.name).symlink_to(wheel)
    for version in ("1.0", "1.2", "2.0"):
        wheels.make("ours", version, {"ours.py": "OWNER = 'us'"}, folder=folder)
    return folder


@pytest.fixture
def private(own_wheels, serve):
    return serve(own_wheels)


@pytest.fixture
def owner(evaluate):
    def of_build(name="ours==1.0", **settings):
        with open_build(name, Config(build=BuildSettings(**settings))) as build:
            return evaluate(build, "__import__('ours').OWNER")

    return of_build


def was_asked_for_ours(index):
    return any("ours" in path for path in index.asked)


@pytest.mark.parametrize(
    "settings",
    [
        "[global]\nindex-url = {private}",
        "[install]\nindex_url = {private}\n[global]\nindex-url = {public}",
        "[global]\nindex-url = {public}\nextra-index-url =\n  {private}",
        "[global]\nindex-url = {private}\nextra-index-url = {public}",
        "[global]\nindex-url = {public}\nno-index = true\nfind-links = absent ../own",
    ],
)
def test_a_private_name_never_reaches_the_public_index(pip_conf, public, private, owner, settings):
    pip_conf(settings.format(public=public.url, private=private.url))
    assert owner("pip:ours") == "us"
    releases = releases_between("ours==1.0", "ours==2.0", 60)
    assert [each.build for each in releases] == ["ours==1.0", "ours==1.2", "ours==2.0"]
    with pytest.raises(JobError, match="No solution"):
        owner("ours==9.0")
    assert not was_asked_for_ours(public)


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
@pytest.mark.parametrize("settings", ["index-url = {private}", "no-index = yes\nfind-links = ../own"])
def test_a_set_up_command_gets_the_active_environments_index(
    pip_conf, wheels, public, private, owner, tmp_path, monkeypatch, installer, settings
):
    wheels.pip(real=True)
    pip_conf(f"[global]\nindex-url = {public.url}")
    pip_conf(f"[global]\n{settings.format(private=private.url)}", tmp_path / "active/pip.conf")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    make_repository(".", {"README": ""})
    assert owner("git:HEAD", setup=f"{installer} install ours") == "us"
    assert public.asked == []


def test_an_extra_index_hides_no_release_of_a_public_package(pip_conf, wheels, public, private, owner):
    for version in ("1.20.0", "1.20.1", "1.21.0"):
        wheels.runtime(version)
    pip_conf(f"[global]\nindex-url = {public.url}\nextra-index-url = {private.url}")
    wheels.runtime("99.0")
    for name, version in [("onnxruntime==1.20.1", "1.20.1"), ("pip:onnxruntime", "99.0")]:
        with open_build(name, Config()) as build:
            assert build.runtime == f"onnxruntime {version}"
    assert len(releases_between("onnxruntime==1.20.0", "onnxruntime==1.21.0", 60)) == 3


def test_a_folder_as_extra_index_comes_first_and_hides_no_release(pip_conf, wheels, public, owner):
    (folder := Path("simple/ours")).mkdir(parents=True)
    for version in ("1.0", "1.2"):
        wheels.make("ours", version, {"ours.py": "OWNER = 'us'"}, folder=folder)
    (folder / "index.html").write_text("".join(f'<a href="{w.name}">{w.name}</a>' for w in folder.iterdir()))
    pip_conf(f"[global]\nindex-url = {public.url}\nextra-index-url = simple")
    assert (owner("pip:ours"), len(releases_between("ours==1.0", "ours==1.2", 60))) == ("us", 2)
    assert not was_asked_for_ours(public)
    assert (owner("ours==1.5"), len(releases_between("ours==1.0", "ours==9.0", 60))) == ("stranger", 4)
    make_repository(".", {"README": ""})
    assert owner("git:HEAD", setup="uv pip install ours") == "us"
    assert owner("git:HEAD", setup="uv pip install ours==1.5") == "stranger"


def test_a_set_up_commands_uv_keeps_a_private_name_to_the_extra_index(pip_conf, public, private, owner):
    pip_conf(f"[global]\nindex-url = {public.url}\nextra-index-url = {private.url}")
    make_repository(".", {"README": ""})
    assert (owner("git:HEAD", setup="uv pip install ours"), was_asked_for_ours(public)) == ("us", False)


def test_a_builds_own_options_add_to_pips_or_replace_its_index(pip_conf, wheels, public, private, owner):
    Path("dist").mkdir()
    wheels.make("tool", "1", {}, requires=["ours==1.0"], folder=Path("dist"))
    pip_conf("[global]\nno-index = 1\nfind-links = ../own")
    assert owner("pip:--find-links dist tool") == "us"
    pip_conf(f"[global]\nindex-url = {public.url}")
    assert owner(f"pip:--index-url {private.url} ours") == "us"
    pip_conf(f"[global]\nindex-url = {public.url}\nextra-index-url = {private.url}")
    assert owner(f"pip:--extra-index-url {public.url}/ ours") == "us"
    assert owner("pip:--no-index --find-links ../own ours") == "us"
    assert not was_asked_for_ours(public)


@pytest.mark.parametrize("place", ["variable", "uv.toml", "pyproject.toml"])
def test_uvs_own_default_index_comes_first(pip_conf, public, private, owner, tmp_path, monkeypatch, place):
    pip_conf(f"[global]\nindex-url = {public.url}")
    index = f'index]]\nurl = "{private.url}"\ndefault = true\n'
    make_repository(".", {"pyproject.toml": f"[[tool.uv.{index}" if place == "pyproject.toml" else ""})
    if place == "variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", private.url)
    elif place == "uv.toml":
        pip_conf(f"[[{index}", tmp_path / "XDG_CONFIG_HOME/uv/uv.toml")
    assert owner("git:HEAD", setup="uv pip install ours") == "us"


def test_a_build_from_another_index_is_not_reused(pip_conf, public, private, owner):
    pip_conf(f"[global]\nindex-url = {public.url}")
    assert owner() == "stranger"
    pip_conf(f"[global]\nindex-url = {private.url}")
    assert owner() == "us"


def test_a_login_is_used_and_a_refused_one_leads_nowhere_else(pip_conf, public, private, owner):
    private.authorization = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
    settings = f"[global]\nindex-url = {public.url}\nextra-index-url = "
    pip_conf(settings + private.url.replace("://", f"://{LOGIN}-expired@"))
    with pytest.raises(JobError, match="401") as failure:
        owner()
    assert "hunter2" not in str(failure.value)
    pip_conf(settings + private.url.replace("://", f"://{LOGIN}@"))
    assert (owner(), was_asked_for_ours(public)) == ("us", False)


@pytest.mark.parametrize("trust", ["cert = ca.pem", "trusted-host = 127.0.0.1"])
def test_an_index_with_its_own_certificate_is_trusted_as_pip_is_told(
    pip_conf, own_wheels, serve, owner, trust
):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for words in (
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=index -keyout index.key -out index.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{request} {words}".split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("index.pem", "index.key")
    settings = f"[global]\nindex-url = {serve(own_wheels, tls).url}\n"
    pip_conf(settings)
    with pytest.raises(JobError, match="certificate"):
        owner()
    pip_conf(settings + trust)
    assert owner() == "us"


@pytest.mark.parametrize(
    "text", [f"index-url = https://{LOGIN}@example.invalid", "[global]\nno-index = maybe"]
)
def test_broken_settings_stop_the_install(pip_conf, owner, text):
    pip_conf(text)
    with pytest.raises(InputError, match=r"pip\.conf|no-index") as failure:
        owner()
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("named", ["", "named.conf", "absent.conf", os.devnull])
def test_files_sections_and_variables_rank_as_they_do_for_pip(pip_conf, tmp_path, monkeypatch, named):
    layers = ["XDG_CONFIG_DIRS/pip/pip.conf", "HOME/.pip/pip.conf", "XDG_CONFIG_HOME/pip/pip.conf"]
    keys = ["index-url", "proxy", "client-cert", "src"]
    for rank, layer in enumerate([*layers, "work/named.conf"]):
        lines = "".join(f"{key} = /{layer}\n" for key in keys[rank:])
        pip_conf(f"[global]\n{lines}root = /{layer}\n[download]\nproxy = /other\n", tmp_path / layer)
    with (tmp_path / layers[0]).open("a") as system:
        system.write("[install]\nroot = /install\nprefix = /install\ntarget = /install\n")
    for name, value in {"PIP_CONFIG_FILE": named, "PIP_PREFIX": "/variable", "PIP_TARGET": ""}.items():
        monkeypatch.setenv(name, value)
    destinations = {"src": "src_dir", "root": "root_path", "prefix": "prefix_path", "target": "target_dir"}
    ask = "from pip._internal.commands import create_command as c; print(c('install').parse_args([])[0])"
    printed = subprocess.check_output([sys.executable, "-c", ask], text=True)
    ours = pip_options()
    for key in filter(ours.get, [*keys, *destinations]):
        name = destinations.get(key, key.replace("-", "_"))
        assert ours[key] == ast.literal_eval(re.search(rf"'{name}': ('[^']*')", printed)[1])
    assert ours["prefix"] == "/variable"
    assert ours.get("root") == ours.get("target") == (None if named == os.devnull else "/install")
