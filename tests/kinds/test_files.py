import json
import os
import stat
from datetime import timedelta
from pathlib import Path

import paramiko
import pytest

from headrace import copy_file, wait_for_file, workflow
from headrace.kinds import file_sensor
from headrace_model.spec import FIRST_SPEC_FORMAT
from tests.kinds.running import error, mistake, outcome, result, run_of
from tests.support import object_stores
from tests.support.object_stores import AWS_ENVIRONMENT, S3Server, SftpServer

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


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AWS_ENVIRONMENT.items():
            patch.setenv(name, value)
        with S3Server() as server:
            yield server


@pytest.fixture(params=["local", "s3", "sftp"])
def place(request, tmp_path, monkeypatch, namespace):
    Path("data").write_bytes(CONTENT)
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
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


@pytest.mark.parametrize("place", ["sftp"], indirect=True)
def test_what_no_wait_or_retry_would_cure_is_named(place):
    def wait(**wrong):
        secrets = {"store": json.dumps(json.loads(place.secrets["store"]) | wrong)}
        return error(lambda: wait_for_file(place.url, secret="store", timeout=60), secrets=secrets)

    assert "Authentication failed" in wait(password="wrong-word")
    assert "No such file" in wait(key_filename="absent")
    Path("inbox/folder").mkdir(parents=True)
    assert "end it with '/'" in place.put("data", "folder").error


def test_a_file_that_still_grows_is_waited_for_between_polls(monkeypatch):
    file, contents, look = Path("a.csv"), ["a", "ab", "abc"], file_sensor._look

    def grow_and_look(*arguments):
        if contents:
            file.write_text(contents.pop(0))
        return look(*arguments)

    monkeypatch.setattr(file_sensor, "_look", grow_and_look)
    run = run_of(lambda: wait_for_file("a.csv", settle="1h", every="2h"))
    assert (run.state, run.elapsed, file.read_text()) == ("success", timedelta(hours=5), "abc")
    os.utime(file, (0, 0))
    assert run_of(lambda: wait_for_file("a.csv", settle="1h")).elapsed == timedelta(0)


def test_a_planner_that_keeps_no_notes_refuses_a_sensor_that_needs_them():
    flow = workflow(lambda: wait_for_file("a"), name="flow")
    assert flow.build(os.getcwd(), "flows.py").spec.format > FIRST_SPEC_FORMAT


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
