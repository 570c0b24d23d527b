"""Points uv, and the pip of a fresh environment, at the package indexes that the user's pip has.

uv does not read pip's files and variables, so they are read here.
"""

import configparser
import os
import re
import ssl
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import platformdirs
from packaging.utils import canonicalize_name

from fusewatch.db.errors import InputError
from fusewatch.runner.builds.names import as_requirement
from fusewatch.runner.processes.redaction import without_credentials

_YES = ("y", "yes", "t", "true", "on", "1")
_NO = ("n", "no", "f", "false", "off", "0")
# A later one wins, in whichever file each stands.
_SECTIONS = ("global", "install")
_ALIASES = {"pypi-url": "index-url"}

# By default uv asks only the first index that has a name, which keeps a private name from the public index.
# These ask every index, as pip does, and take the newest release or that of the first index that has one.
NEWEST_MATCH = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
FIRST_MATCH = {"UV_INDEX_STRATEGY": "unsafe-first-match"}

_PUBLIC_INDEX = "https://pypi.org/simple"
_PUBLIC_HOSTS = ("pypi.org", "test.pypi.org", "pypi.python.org", "download.pytorch.org", "pypi.nvidia.com")
# No stranger can publish under these names, and asking for them gives nothing away.
_PUBLIC_PACKAGES = (
    *("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "numpy", "pip"),
    *("onnx", "onnxslim", "openvino", "iree-base-compiler", "iree-base-runtime"),
)
_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_FILES = ("cert", "client-cert")
_OTHERS = ("no-index", "trusted-host", "proxy", "keyring-provider")


def pip_options() -> dict[str, str]:
    """Reads the options that pip's files and variables set, by their long names."""
    sections: dict[str, dict[str, str]] = {name: {} for name in _SECTIONS}
    for path in _config_files():
        parser = _parsed(path)
        for section in filter(parser.has_section, _SECTIONS):
            sections[section] |= {_option(key): value for key, value in parser.items(section)}
    variables = {_option(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {key: value for layer in (*sections.values(), variables) for key, value in layer.items() if value}


def _is_on(options: dict[str, str], name: str) -> bool:
    value = options.get(name, "no").lower()
    if value not in _YES + _NO:
        raise InputError(f"pip's setting {name} is yes or no, not {value!r}.")
    return value in _YES


def _config_files() -> list[Path]:
    """Lists pip's files: the system's, the user's, the environment's, PIP_CONFIG_FILE. A later one wins."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system = [*platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep), "/etc"]
    own = platformdirs.user_config_path("pip")
    user = [] if named and Path(named).exists() else [Path.home() / ".pip", own]
    # The `pip` that the user types is the active environment's, which need not be ours.
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    files = [folder / "pip.conf" for folder in (*map(Path, system), *user, Path(sys.prefix), Path(active))]
    return [*files, Path(named)] if named else files


def _parsed(path: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="locale")
    except (configparser.Error, UnicodeDecodeError) as error:
        # The error's own text quotes the line, which may hold a password.
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}), so it is unknown which index to install from."
        ) from None
    return parser


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)


def may_ask_every_index(requirements: Iterable[str]) -> bool:
    """Tells whether pip's extra indexes are the only ones, and all these packages are known to be public."""
    return bool(_pips_extra_indexes(None)) and all(
        (parsed := as_requirement(each))
        and not parsed.url
        and canonicalize_name(parsed.name) in _PUBLIC_PACKAGES
        for each in requirements
    )


def extra_indexes_are_partial(project: Path | None = None) -> bool:
    """Tells whether all extra indexes are folders or public. These must not hide other releases."""
    extras = _pips_extra_indexes(project)
    return bool(extras) and all(url.startswith("file:") or _is_public(url) for url in extras)


def index_identity() -> dict[str, str]:
    """Changes when a name may have come to mean another package, and not with a password."""
    options = _index_options()
    return {key: without_credentials(options[key]) for key in (*_LOCATIONS, "no-index") if key in options}


def index_variables(scratch: Path, project: Path | None) -> dict[str, str]:
    """Returns variables for pip and uv, which refer to files in `scratch`. uv reads `project`'s settings."""
    options = _index_options()
    for_pip = {f"PIP_{_as_variable(key)}": value for key, value in options.items()}
    for_uv = _sources(options, scratch, project) | _connection(options, scratch)
    return for_pip | {name: value for name, value in for_uv.items() if value}


def _index_options() -> dict[str, str]:
    """Returns pip's index options with absolute paths, since a set-up command runs in another folder."""
    options = pip_options()
    return (
        {key: " ".join(map(_as_url, options[key].split())) for key in _LOCATIONS if key in options}
        | {key: str(Path(options[key]).expanduser().absolute()) for key in _FILES if key in options}
        | {key: options[key] for key in _OTHERS if key in options}
    )


def _as_url(location: str) -> str:
    return location if ":/" in location else Path(location).expanduser().absolute().as_uri()


def _in_order(options: dict[str, str]) -> list[str]:
    """Orders the indexes for uv: the extra ones first, as is its custom, but the public ones last."""
    named = [*options.get("extra-index-url", "").split(), options.get("index-url", _PUBLIC_INDEX)]
    return [] if _is_on(options, "no-index") else sorted(dict.fromkeys(named), key=_is_public)


def _is_public(url: str) -> bool:
    return any(re.match(rf"https?://{re.escape(host)}[:/]", f"{url}/") for host in _PUBLIC_HOSTS)


def _pips_extra_indexes(project: Path | None) -> list[str]:
    """Lists the indexes ahead of the last, unless uv has indexes or a strategy of its own."""
    keys = ("index", "extra-index-url", "index-strategy")
    if any(os.environ.get(f"UV_{_as_variable(key)}") for key in keys):
        return []
    if any(key in table for table in _uv_tables(project) for key in keys):
        return []
    return _in_order(_index_options())[:-1]


def _as_variable(key: str) -> str:
    return key.upper().replace("-", "_")


def _sources(options: dict[str, str], scratch: Path, project: Path | None) -> dict[str, str]:
    # uv has no variable for no-index. An index that holds nothing does the same.
    (empty := scratch / "no-index").mkdir()
    *first, last = _in_order(options) or [empty.as_uri()]
    # pip passes over a folder of links that is not there, where uv would fail.
    links = [link for link in options.get("find-links", "").split() if not _is_missing(link)]
    return {
        # Not UV_EXTRA_INDEX_URL and UV_DEFAULT_INDEX: a build's own options would replace the one, and
        # could not replace the other.
        "UV_INDEX": _added("UV_INDEX", first),
        "UV_INDEX_URL": "" if last == _PUBLIC_INDEX or _uv_has_a_default_index(project) else last,
        "UV_FIND_LINKS": _added("UV_FIND_LINKS", links, ","),
    }


def _connection(options: dict[str, str], scratch: Path) -> dict[str, str]:
    proxy = options.get("proxy", "")
    defaults = {
        "SSL_CLIENT_CERT": options.get("client-cert", ""),
        "UV_KEYRING_PROVIDER": "subprocess" if options.get("keyring-provider") == "subprocess" else "",
    }
    return {name: os.environ.get(name) or value for name, value in defaults.items()} | {
        "UV_INSECURE_HOST": _added("UV_INSECURE_HOST", options.get("trusted-host", "").split()),
        "SSL_CERT_FILE": str(_bundle(Path(options["cert"]), scratch)) if "cert" in options else "",
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), proxy),
    }


def _added(variable: str, values: list[str], separator: str = " ") -> str:
    return separator.join(filter(None, [os.environ.get(variable), *values]))


def _is_missing(url: str) -> bool:
    return url.startswith("file:") and not Path(unquote(urlsplit(url).path)).exists()


def _bundle(cert: Path, scratch: Path) -> Path:
    """Bundles pip's certificates with the system's, since SSL_CERT_FILE also rules every other download."""
    system = ssl.get_default_verify_paths().cafile
    files = [*(filter(Path.is_file, cert.iterdir()) if cert.is_dir() else [cert]), *filter(None, [system])]
    try:
        certificates = b"\n".join(Path(file).read_bytes() for file in files)
    except OSError as error:
        raise InputError(
            f"pip's setting cert names {cert}, which cannot be read: {error.strerror}."
        ) from None
    (bundle := scratch / "certificates.pem").write_bytes(certificates)
    return bundle


def _uv_has_a_default_index(project: Path | None) -> bool:
    """Tells whether uv's own default index outranks pip's. Any variable comes before any file."""
    if os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return True
    if os.environ.get("PIP_INDEX_URL") or _is_set("PIP_NO_INDEX"):
        return False
    return any(
        "index-url" in table or any(index.get("default") for index in table.get("index", []))
        for table in _uv_tables(project)
    )


def _uv_tables(project: Path | None) -> list[dict[str, Any]]:
    return [table for settings in _uv_settings(project) for table in (settings, settings.get("pip", {}))]


def _uv_settings(project: Path | None) -> Iterator[dict[str, Any]]:
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield _toml(Path(named))
    elif not _is_set("UV_NO_CONFIG"):
        yield _toml(Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml"))
        folders = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"]
        system = [path for folder in folders if (path := Path(folder, "uv/uv.toml")).is_file()]
        if system and not _is_set("UV_NO_SYSTEM_CONFIG"):
            yield _toml(system[0])
        if project:
            yield _toml(project / "uv.toml") or _toml(project / "pyproject.toml").get("tool", {}).get(
                "uv", {}
            )


def _is_set(switch: str) -> bool:
    return os.environ.get(switch, "").lower() in _YES


def _toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file, as empty if it is missing or broken. uv says what is wrong with it."""
    with suppress(OSError, ValueError):
        return tomllib.loads(path.read_text())
    return {}
