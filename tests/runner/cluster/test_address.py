import sys

import pytest

from fusewatch.db import InputError
from fusewatch.runner.cluster.address import check_address


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:x", "127.0.0.1:99999"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(InputError, match="tcp://HOST:8786"):
        check_address(address)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed.comm.addressing", None)
    with pytest.raises(InputError, match="its `cluster` extra"):
        check_address("tcp://127.0.0.1:8786")
