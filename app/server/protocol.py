"""What a server and the client that uploads to it share: the replies, and the token.

A token that the server made reaches the same user's uploads through a file that only they can read.
"""

import ipaddress
import logging
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import platformdirs
import psutil
from pydantic import BaseModel, Field, ValidationError

from fusewatch.db.errors import InputError

log = logging.getLogger(__name__)


class Receipt(BaseModel):
    run: str
    new_rows: int
    known_rows: int
    # Always 0 from this release, which refuses an upload rather than leave a row out.
    differing_rows: int = 0
    new_alerts: list[str]
    recovered_alerts: list[str]
    # The night and the one before it were each measured against their own build, so no change can show.
    lacks_yardstick: bool = False


class Refusal(BaseModel):
    error: str


def configured_token() -> str | None:
    """Reads the token from the environment, as a flag would show in `ps`. An unset secret arrives empty."""
    token = os.environ.get("FUSEWATCH_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("FUSEWATCH_TOKEN goes into a header, so it must be printable ASCII without spaces.")
    return token or None


class LocalServer(BaseModel):
    pid: int = Field(gt=0)
    # The IP address and the port on which it listens.
    address: str
    port: int
    token: str = Field(repr=False)


@contextmanager
def registered(address: str, port: int, token: str) -> Iterator[None]:
    """Lets `find_local_server` find this process, which must be listening there already."""
    server = LocalServer(pid=os.getpid(), address=address, port=port, token=token)
    prefix = f"{_stem(port)}{address}-"
    with ExitStack() as stack:
        try:
            _folder().mkdir(0o700, parents=True, exist_ok=True)
            for left_by_a_kill in _files(prefix):
                left_by_a_kill.unlink()
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", dir=_folder(), prefix=prefix))
            file.write(server.model_dump_json())
            file.flush()
        except OSError as error:
            log.warning("The token cannot be saved (%s), so --upload needs it in FUSEWATCH_TOKEN.", error)
        yield


def find_local_server(url: httpx.URL) -> tuple[httpx.URL, str] | None:
    """Returns the URL by IP address and the token, if a server of this user's made one and listens there.

    Connect to that URL, since another user's process may listen at another of a name's addresses.
    """
    for path in _files(_stem(url.port or 80)) if url.scheme == "http" else ():
        with suppress(OSError, ValidationError, psutil.Error):
            server = LocalServer.model_validate_json(path.read_bytes())
            if _is_listening(server) and (address := _address_reaching(server, url.host)):
                return url.copy_with(host=address), server.token
    return None


def _folder() -> Path:
    # Not the cache, which is shared between users and archived by CI.
    return platformdirs.user_state_path("fusewatch") / "servers"


def _files(prefix: str) -> list[Path]:
    with suppress(OSError):  # A CI job may have no home folder that it can read.
        return [path for path in _folder().iterdir() if path.name.startswith(prefix)]
    return []


def _stem(port: int) -> str:
    """Returns how a token file's name starts: with the machine's, since several may share a home folder."""
    return f"{socket.gethostname()}-{port}-"


def _is_listening(server: LocalServer) -> bool:
    """Tells whether this user's process holds the port. If it ends just now, its token ends with it."""
    process = psutil.Process(server.pid)
    return process.uids().effective == os.geteuid() and any(
        each.status == psutil.CONN_LISTEN and each.laddr == (server.address, server.port)
        for each in process.net_connections("tcp")
    )


def _address_reaching(server: LocalServer, host: str) -> str | None:
    listening = ipaddress.ip_address(server.address)
    family = socket.AF_INET6 if listening.version == 6 else socket.AF_INET
    for *_, (address, *_) in socket.getaddrinfo(host, server.port, family, socket.SOCK_STREAM):
        if address == server.address or (listening.is_unspecified and _is_this_machine(str(address))):
            return str(address)
    return None


def _is_this_machine(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback or any(
        each.address == address for interface in psutil.net_if_addrs().values() for each in interface
    )
