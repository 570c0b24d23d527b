import io
import zipfile

import numpy as np
import pytest

from fusewatch.runner.formats.archives import read_archive

np.save(_saved := io.BytesIO(), np.float32([1, 2]))
SOUND = _saved.getvalue()


@pytest.mark.parametrize(
    "member",
    [
        b"no array",
        SOUND.replace(b"}", b"("),
        SOUND.replace(b"(2,), }" + b" " * 13, b"(20000000000000,), }"),
        SOUND.replace(b"'<f4'", b"'|V0'"),
    ],
    ids=["no header", "open bracket", "vast shape", "items of no size"],
)
def test_a_damaged_array_is_refused(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", member)
    with pytest.raises(ValueError, match=r"\w"):
        read_archive(tmp_path / "a.npz", 1 << 30)
