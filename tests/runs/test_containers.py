from types import SimpleNamespace

import pytest

from mullzero import UsageError
from mullzero.runs.containers import check_store_is_mounted


@pytest.fixture(autouse=True)
def _mounts(monkeypatch, tmp_path):
    places = ("/", "/cache", "/data", "/work", str(tmp_path))
    mounts = [SimpleNamespace(mountpoint=place) for place in places]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)


@pytest.mark.parametrize("folder", ["/backups/a", "/cache/a", "/data", "/work/a", "{}/../a"])
def test_a_folder_that_ends_with_the_containers_is_no_store(folder, tmp_path):
    with pytest.raises(UsageError, match="would be lost"):
        check_store_is_mounted("file:" + folder.format(tmp_path))


def test_a_bucket_or_a_writable_mount_is_one(tmp_path, monkeypatch):
    for url in (None, "s3://bucket/run", f"file:{tmp_path}/new/run"):
        check_store_is_mounted(url)
    monkeypatch.setattr("os.access", lambda *_: False)  # which root never sees
    with pytest.raises(UsageError, match="chown"):
        check_store_is_mounted(url)
