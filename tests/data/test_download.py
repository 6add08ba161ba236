import gzip
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from highbeam.data import archives, download
from highbeam.data.archives import unpack
from highbeam.data.download import obtain
from highbeam.errors import HighbeamError

CONTENT = bytes(range(256)) * 40
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        resumes = server.resumes and self.headers["Range"] and self.headers["If-Range"] in (None, '"new"')
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        if self.path != "/file" or start >= len(CONTENT):
            self.send_error(416 if start else 404)
            return
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(CONTENT) - start)
        self.send_header("ETag", '"new"')
        self.end_headers()
        self.wfile.write(CONTENT[start:][: server.most_bytes])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HIGHBEAM_DATA", raising=False)
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.ranges, server.resumes, server.most_bytes = [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("checksum", [CHECKSUM, None])
def test_a_broken_connection_is_resumed(server, tmp_path, checksum):
    server.most_bytes = 4000
    obtain(server.url, tmp_path / "file", checksum)
    assert server.ranges == [None, "bytes=4000-", "bytes=8000-"]
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"file": CONTENT}


@pytest.mark.parametrize(
    ("part", "version", "checksum", "resumes"),
    [
        (CONTENT, "", CHECKSUM, True),
        (CONTENT[:9], "", CHECKSUM, False),
        (b"old", '"old"', None, True),
        (b"old", "", None, True),
    ],
    ids=["whole", "server without ranges", "changed", "unknown"],
)
def test_what_an_earlier_run_left_never_spoils_the_file(server, tmp_path, part, version, checksum, resumes):
    server.resumes = resumes
    (tmp_path / "file.part").write_bytes(part)
    (tmp_path / "file.version").write_text(version)
    obtain(server.url, tmp_path / "file", checksum)
    assert (tmp_path / "file").read_bytes() == CONTENT


def test_failures_are_named_and_leave_no_file(server, tmp_path):
    with pytest.raises(HighbeamError, match="does not have the checksum"):
        obtain(server.url, tmp_path / "file", "md5:00")
    with pytest.raises(HighbeamError, match=r"404.*HIGHBEAM_DATA"):
        obtain(server.url + "x", tmp_path / "file", None)
    server.resumes, server.most_bytes = False, 10
    with pytest.raises(HighbeamError, match="closed after 10 of"):
        obtain(server.url, tmp_path / "file", None)
    assert not (tmp_path / "file").exists()


def test_the_right_local_copy_saves_the_download(server, tmp_path, monkeypatch):
    for name, content in (("a/file", b"other"), ("b/c/file.gz", gzip.compress(CONTENT))):
        (tmp_path / "data" / name).parent.mkdir(parents=True)
        (tmp_path / "data" / name).write_bytes(content)
    monkeypatch.setenv("HIGHBEAM_DATA", str(tmp_path / "data"))
    obtain(server.url, tmp_path / "file", CHECKSUM)
    assert ((tmp_path / "file").read_bytes(), server.ranges) == (CONTENT, [])
    with pytest.raises(HighbeamError, match="holds both"):
        obtain(server.url, tmp_path / "file", None)


def tar(path, name, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, "..", len(CONTENT) * (kind == tarfile.REGTYPE)
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO(CONTENT))
    return path


def zipped(path, name):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.writestr(name, CONTENT)
    return path.with_suffix(".zip")


@pytest.mark.parametrize("pack", [tar, zipped])
def test_an_archive_unpacks_only_inside_its_folder(tmp_path, pack):
    for name in ("a/../../outside", str(tmp_path / "outside")):
        archive = pack(tmp_path / "a.tgz", name)
        with pytest.raises(HighbeamError, match="outside the folder"):
            unpack(archive, tmp_path / "out")
        assert list(tmp_path.iterdir()) == [archive]
    unpack(pack(tmp_path / "a.tgz", "./a/b"), tmp_path / "out")
    assert (tmp_path / "out/a/b").read_bytes() == CONTENT


def test_links_truncation_and_bombs_are_refused(tmp_path, monkeypatch):
    with pytest.raises(HighbeamError, match="is a link"):
        unpack(tar(tmp_path / "a.tgz", "up", tarfile.SYMTYPE), tmp_path / "out")
    archive = tar(tmp_path / "a.tgz", "a")
    archive.write_bytes(archive.read_bytes()[:-4])
    with pytest.raises(HighbeamError, match="Cannot unpack"):
        unpack(archive, tmp_path / "out")
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(archives, "MAX_GROWTH", 2)
    with pytest.raises(HighbeamError, match="more than 2 times"):
        unpack(tar(tmp_path / "a.tgz", "a"), tmp_path / "out")
