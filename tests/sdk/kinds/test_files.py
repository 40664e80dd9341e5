import json
import os
import stat
import time
from datetime import timedelta
from email.utils import formatdate
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import paramiko
import psutil
import pytest

from headrace import copy_file, wait_for_file
from headrace.kinds.files import copy as copy_kind
from headrace.kinds.files import sensor as file_sensor
from tests.support import object_stores
from tests.support.object_stores import SftpServer
from tests.support.one_task import error, mistake, outcome, result, run_of
from tests.support.servers import with_servers

CONTENT = os.urandom(100_000)


class Writable(object_stores._Listings):
    def _at(self, path):
        return self._root / path.lstrip("/")

    def open(self, path, flags, attributes):
        handle = paramiko.SFTPHandle(flags)
        handle.readfile = handle.writefile = self._at(path).open(
            "wb" if flags & os.O_CREAT else "rb"
        )
        return handle

    def mkdir(self, path, attributes):
        return self._at(path).mkdir() or paramiko.SFTP_OK

    def remove(self, path):
        return self._at(path).unlink() or paramiko.SFTP_OK

    def chattr(self, path, attributes):
        return self._at(path).chmod(attributes.st_mode) or paramiko.SFTP_OK

    def rename(self, old, new):
        """As the protocol has it, this replaces nothing."""
        if self._at(new).exists():
            return paramiko.SFTP_FAILURE
        return os.rename(self._at(old), self._at(new)) or paramiko.SFTP_OK

    def posix_rename(self, old, new):
        return os.replace(self._at(old), self._at(new)) or paramiko.SFTP_OK


class Place:
    def __init__(self, url, names, options=None):
        self.url, self.names = url, names
        self.secret = options and "store"
        self.secrets = {"store": json.dumps(options)} if options else {}

    def put(self, source, name):
        target = self.url + "/{{ name }}"
        copy = lambda: copy_file(source, target, target_secret=self.secret, using={"name": name})  # noqa: E731
        return outcome(copy, secrets=self.secrets)

    def get(self, name):
        source = self.url + "/{{ name }}"
        copy = lambda: copy_file(source, "back/", source_secret=self.secret, using={"name": name})  # noqa: E731
        return Path(result(copy, secrets=self.secrets)).read_bytes()


@pytest.fixture(params=with_servers("local", "s3", "sftp"))
def place(request, tmp_path, monkeypatch, namespace):
    Path("data").write_bytes(CONTENT)
    if request.param == "s3":
        s3 = request.getfixturevalue("s3_server")
        s3.client.create_bucket(Bucket=namespace)

        def names():
            listing = s3.client.list_objects_v2(Bucket=namespace).get("Contents", [])
            return [each["Key"].removeprefix("inbox/") for each in listing]

        yield Place(f"s3://{namespace}/inbox", names, s3.options)
    elif request.param == "sftp":
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setattr(object_stores, "_Listings", Writable)
        with SftpServer(tmp_path) as server:
            yield Place(f"{server.url}/inbox", lambda: os.listdir("inbox"), server.options)
    else:
        yield Place(str(tmp_path / "inbox"), lambda: os.listdir("inbox"))


def test_a_copy_appears_whole_or_leaves_the_target_as_it_was(place, web):
    name = "a [1] #2 ?%20*.csv"
    done = place.put("data", name)
    assert (done.result, done.values) == (f"{place.url}/{name}", {"size": len(CONTENT)}), done.error
    web.will(body=b"half", content_length=1000)
    for target in (name, "new.csv"):
        assert "No answer from" in place.put(f"{web.url}/file", target).error
    assert place.names() == [name]
    assert place.get(name) == CONTENT
    folder = lambda: copy_file(place.url, "data", source_secret=place.secret)  # noqa: E731
    assert "Cannot copy" in error(folder, secrets=place.secrets)
    assert Path("data").read_bytes() == CONTENT
    Path("empty").touch()
    assert place.put("empty", name).state == "success"
    assert place.get(name) == b""


on_sftp = pytest.mark.parametrize("place", with_servers("sftp"), indirect=True)


@on_sftp
@pytest.mark.parametrize(("loses_data", "says_so"), [(True, True), (True, False), (False, True)])
def test_an_upload_that_fails_at_close_replaces_nothing(place, monkeypatch, loses_data, says_so):
    def close(handle):
        if loses_data:
            handle.writefile.truncate(65_536)
        handle.writefile.close()
        if says_so:
            raise OSError("Quota exceeded")

    Path("inbox").mkdir()
    Path("inbox/a").write_text("good")
    monkeypatch.setattr(paramiko.SFTPHandle, "close", close)
    assert place.put("data", "a").state == "failed"
    assert (place.names(), Path("inbox/a").read_text()) == (["a"], "good")


@on_sftp
def test_a_server_needs_no_rename_extension(place, monkeypatch):
    monkeypatch.delattr(Writable, "posix_rename")
    Path("old").write_text("old")
    for source in ("old", "data"):
        assert place.put(source, "a").error is None
        assert (place.names(), Path("inbox/a").read_bytes()) == (["a"], Path(source).read_bytes())

    def refuse_uploads(server, old, new):
        return paramiko.SFTP_FAILURE if old.endswith(".part") else rename(server, old, new)

    rename = Writable.rename
    monkeypatch.setattr(Writable, "rename", refuse_uploads)
    assert place.put("old", "a").state == "failed"
    assert (place.names(), Path("inbox/a").read_bytes()) == (["a"], CONTENT)


@on_sftp
def test_an_upload_keeps_a_private_file_private(place):
    Path("inbox").mkdir()
    Path("inbox/a").touch(0o600)
    assert place.put("data", "a").error is None
    assert stat.S_IMODE(os.stat("inbox/a").st_mode) == 0o600


@on_sftp
def test_a_download_that_is_cut_off_replaces_nothing(place, monkeypatch):
    def read_until_reset(file, size):
        if file._realpos:
            raise EOFError  # what paramiko raises when it cannot send its request
        return read(file, size)

    place.put("data", "a")
    Path("kept").write_text("good")
    read = paramiko.SFTPFile._read
    monkeypatch.setattr(paramiko.SFTPFile, "_read", read_until_reset)
    copy = lambda: copy_file(f"{place.url}/a", "kept", source_secret="store")  # noqa: E731
    assert "of its 100,000 bytes" in error(copy, secrets=place.secrets)
    assert Path("kept").read_text() == "good"


@pytest.mark.parametrize("place", with_servers("local", "sftp"), indirect=True)
def test_a_source_that_changes_during_the_copy_replaces_nothing(place, monkeypatch):
    def write_while_it_grows(target, options, chunks, mode):
        first = next(chunks)
        with open("inbox/a", "ab") as source:
            source.write(b"more")
        return write(target, options, chain([first], chunks), mode)

    place.put("data", "a")
    Path("kept").write_text("good")
    write = copy_kind.write_whole
    monkeypatch.setattr(copy_kind, "write_whole", write_while_it_grows)
    copy = lambda: copy_file(f"{place.url}/a", "kept", source_secret=place.secret)  # noqa: E731
    assert "changed while" in error(copy, secrets=place.secrets)
    assert Path("kept").read_text() == "good"


@pytest.mark.parametrize("status", [202, 204, 205, 206])
def test_an_answer_that_is_not_the_whole_file_is_neither_copied_nor_waited_for(web, status):
    web.will(status)
    Path("kept").write_text("good")
    assert f"answered {status}" in error(lambda: copy_file(f"{web.url}/a", "kept"))
    assert Path("kept").read_text() == "good"
    assert outcome(lambda: wait_for_file(f"{web.url}/a", timeout="40s")).state == "timed_out"


def test_a_file_on_the_web_that_still_grows_is_waited_for(web):
    web.will(body=b"a").will(body=b"ab").will(body=b"abc")
    result(lambda: wait_for_file(f"{web.url}/a"))
    assert len(web.requests) == 4


@pytest.mark.parametrize(("age", "state"), [(3600, "success"), (10, "timed_out")])
def test_a_file_on_the_web_that_was_changed_long_ago_needs_no_wait(web, age, state):
    web.will(body=b"a", last_modified=formatdate(time.time() - age, usegmt=True))
    assert outcome(lambda: wait_for_file(f"{web.url}/a", timeout="30s")).state == state


def test_a_sensor_waits_for_a_folder_that_is_still_being_written(place):
    def state(folder, pattern=None):
        options = {"secret": place.secret, "settle": 0, "every": "1h", "timeout": "1m"}
        sensor = lambda: wait_for_file(f"{place.url}/{folder}", pattern, **options)  # noqa: E731
        return outcome(sensor, secrets=place.secrets).state

    for name in ("put/a.csv._COPYING_", "job/_temporary/0/b.csv", "job/a.csv", "done/.a.csv.crc"):
        place.put("data", name)
    assert {state("put"), state("put", "*"), state("job"), state("job", "*.csv")} == {"timed_out"}
    assert state("done") == "success"


def test_a_sensor_waits_for_complete_files(place):
    def wait(path, pattern=None):
        options = {"secret": place.secret, "settle": 0, "every": "1h", "timeout": "1m"}
        sensor = lambda: wait_for_file(path, pattern, using={"v": "[a]"}, **options)  # noqa: E731
        return outcome(sensor, secrets=place.secrets)

    assert wait(place.url, "*").state == "timed_out"
    for name in ("[a].csv.part", "a.csv", "[a].csv"):
        place.put("data", name)
    assert wait(place.url, "{{ v }}*").result == [f"{place.url}/[a].csv"]
    assert wait(place.url + "/{{ v }}.csv").result == f"{place.url}/[a].csv"
    assert wait(place.url, "{{ v ~ '*' }}").result == [f"{place.url}/a.csv"]
    assert "cannot be ''" in wait(place.url, "{{ '' }}").error
    assert wait(place.url + "/b.csv").state == "timed_out"


@on_sftp
def test_what_no_wait_or_retry_would_cure_is_named(place):
    def wait(**wrong):
        secrets = {"store": json.dumps(json.loads(place.secrets["store"]) | wrong)}
        return error(lambda: wait_for_file(place.url, secret="store", timeout=60), secrets=secrets)

    assert "Authentication failed" in wait(password="wrong-word")
    assert "No such file" in wait(key_filename="absent")
    Path("inbox/folder").mkdir(parents=True)
    assert "end it with '/'" in place.put("data", "folder").error


def test_a_file_that_still_grows_is_waited_for_between_polls(monkeypatch):
    file, contents, look = Path("a.csv"), ["a", "ab", "abc"], file_sensor._list

    def grow_and_look(*arguments):
        if contents:
            file.write_text(contents.pop(0))
        return look(*arguments)

    monkeypatch.setattr(file_sensor, "_list", grow_and_look)
    run = run_of(lambda: wait_for_file("a.csv", settle="1h", every="2h"))
    assert (run.state, run.elapsed, file.read_text()) == ("success", timedelta(hours=5), "abc")
    os.utime(file, (0, 0))
    assert run_of(lambda: wait_for_file("a.csv", settle="1h")).elapsed == timedelta(0)


def test_a_file_that_is_open_for_writing_is_waited_for():
    def state(path, **options):
        return outcome(lambda: wait_for_file(path, timeout="5m", **options)).state

    Path("inbox").mkdir()
    with open("inbox/a.csv", "w"):
        assert {state("inbox/a.csv"), state("inbox"), state("inbox", pattern="*")} == {"timed_out"}
        assert state("inbox/a.csv", settle=0) == "success"
    assert state("inbox/a.csv") == "success"


def test_the_default_wait_is_long_where_a_writer_could_go_unseen(place, monkeypatch):
    def seconds(**options):
        sensor = lambda: wait_for_file(f"{place.url}/a", secret=place.secret, **options)  # noqa: E731
        run = run_of(sensor, secrets=place.secrets)
        assert run.state == "success"
        return run.elapsed.total_seconds()

    place.put("data", "a")
    if place.secret:
        assert seconds() == (60 if place.url.startswith("sftp") else 2)
    else:
        assert seconds() <= 2
        mount = SimpleNamespace(mountpoint=place.url, fstype="nfs4")
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
        os.utime("inbox/a", (0, 0))  # by the server's clock
        assert seconds() == 60
    assert seconds(settle="5s") == 5


def test_a_pattern_may_spell_a_temporary_name_out():
    Path("a.partial").touch()
    found = result(lambda: wait_for_file(".", "*.partial", settle=0, timeout="1m"))
    assert found == [os.path.abspath("a.partial")]


def test_a_copy_keeps_a_file_private_and_replaces_only_files():
    Path("key").touch(0o600)
    assert stat.S_IMODE(os.stat(result(lambda: copy_file("key", "out/"))).st_mode) == 0o600
    os.mkfifo("pipe")
    assert "not a file" in error(lambda: copy_file("key", "pipe"))
    assert "is not one path" in error(lambda: copy_file("key", "{{ v }}", using={"v": ["a"]}))


def test_files_on_the_web(web):
    web.will(404).will(429).will(body=CONTENT)
    url = f"{web.url}/a%20b.bin?v=1"
    assert result(lambda: wait_for_file(url)) == url
    assert result(lambda: copy_file(url, ".")) == os.path.abspath("a b.bin")
    assert Path("a b.bin").read_bytes() == CONTENT


def test_a_value_cannot_lead_out_of_its_folder(tmp_path):
    Path("data").touch()
    for name in ("../x", "a/../../x", "", None):
        said = error(lambda: copy_file("data", "out/{{ v }}", using={"v": name}))  # noqa: B023
        assert "The value" in said
    assert "No such file" in error(lambda: copy_file("absent", "out/"))
    assert os.listdir() == ["data"]


def test_mistakes_are_found_at_load_time():
    assert "one file" in mistake(lambda: copy_file("in/*.csv", "out/"))
    assert "password in a URL" in mistake(lambda: copy_file("a", "sftp://me:word@host/a"))
    assert "cannot go to an http" in mistake(lambda: copy_file("a", "https://example.com/a"))
    assert "pattern='*.csv'" in mistake(lambda: wait_for_file("in/*.csv"))
    assert "longer than zero" in mistake(lambda: wait_for_file("a", every=0))


def test_a_path_that_renders_to_nothing_is_refused():
    assert "path is empty" in error(lambda: copy_file("{% if partition %}a{% endif %}", "out/"))


def test_a_local_copy_and_its_name_are_on_disk_before_it_succeeds(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    Path("a.csv").write_text("1")
    copy = Path(result(lambda: copy_file("a.csv", "out/")))
    assert synced == [copy.stat().st_ino, copy.parent.stat().st_ino]


@pytest.mark.parametrize("login", ["me@example.com:word", "me:wo/rd", "me:wo@rd"])
def test_a_password_in_a_url_is_refused_whatever_the_login_holds(login):
    url = f"sftp://{login}@host/a"
    assert "password in a URL" in mistake(lambda: copy_file("a", url))
    assert "password in a URL" in mistake(lambda: wait_for_file(url))


@pytest.mark.parametrize("server", ["me@host:22", "host:{{ 22 }}", "[::1]:22"])
def test_a_port_is_not_taken_for_a_password(server):
    url = f"sftp://{server}/a@b/*.csv"
    assert "one file" in mistake(lambda: copy_file(url, "out/"))
