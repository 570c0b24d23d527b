"""Measures cases on the workers of a Dask cluster.

The `client` submits one `task` for each case. The task carries out its `job` in a process of its own, which
unlike a thread can be killed.
"""

from functools import partial
from typing import TYPE_CHECKING

from fusewatch.db.errors import InputError

if TYPE_CHECKING:
    from fusewatch.runner.measure.execution import OpenPool


def cluster_at(address: str) -> "OpenPool":
    """Checks `--cluster` without connecting, and returns what an executor opens the cluster with."""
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
    from fusewatch.runner.cluster.client import open_cluster

    return partial(open_cluster, address)
