"""What can be said of `--cluster` before anything is built or connected."""

from fusewatch.db.errors import InputError


def check_address(address: str) -> None:
    try:
        from distributed.comm.addressing import get_address_host_port
    except ImportError as error:
        raise InputError(
            f"--cluster needs Dask, which is missing ({error}). Install Fusewatch with its `cluster` extra."
        ) from error
    try:
        host, port = get_address_host_port(address)
    except (ValueError, NotImplementedError):
        host, port = "", 0
    if not (host and 0 < port < 2**16):
        raise InputError(f"--cluster is a scheduler's address, such as tcp://HOST:8786, not {address!r}.")
