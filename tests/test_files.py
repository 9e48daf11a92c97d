import errno

import pytest

from mvbev.files import open_atomically


def test_failed_write_names_its_file_and_keeps_the_old_content(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"old")
    with pytest.raises(OSError, match=r"a\.csv'"), open_atomically(tmp_path / "a.csv") as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.csv": b"old"}
