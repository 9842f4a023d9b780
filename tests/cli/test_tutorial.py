import hashlib

import pytest

from spotatlas.cli.tutorial import download
from spotatlas.core.errors import UserError


def test_a_source_is_fetched_once_and_only_with_its_checksum(tmp_path):
    source, copy, checksum = tmp_path / "source", tmp_path / "data/copy", hashlib.sha256(b"counts").hexdigest()
    with pytest.raises(UserError, match="could not be downloaded"):
        download(source.as_uri(), checksum, copy)
    source.write_bytes(b"a proxy's login page")
    with pytest.raises(UserError, match="checksum differs"):
        download(source.as_uri(), checksum, copy)
    assert not copy.exists()

    source.write_bytes(b"counts")
    download(source.as_uri(), checksum, copy)
    copy.write_bytes(b"cou")
    download(source.as_uri(), checksum, copy)
    source.unlink()
    download(source.as_uri(), checksum, copy)
    assert copy.read_bytes() == b"counts"
