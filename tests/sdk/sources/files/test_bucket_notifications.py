"""Which notifications count. tests/platform has the tests with MinIO and Kafka."""

import pytest

from headrace import Asset, FileArrival, Topic
from headrace.sources.files.bucket_notifications import NotificationFilter
from headrace_model.errors import DefinitionError
from tests.support.object_stores import notification


def source(url="s3://landing/in", **options):
    return FileArrival(url, "*.csv", **{"notifications": "events"} | options).formula.leaf


@pytest.mark.parametrize(
    ("value", "is_news"),
    [
        (notification("landing", "in/a.csv"), True),
        (notification("landing", "in/a.csv", "ObjectCreated:CompleteMultipartUpload"), True),
        (notification("landing", "in/a.csv.done"), True),
        (notification("landing", "in/a.json"), False),
        (notification("landing", "in/.a.csv"), False),
        (notification("landing", "in/sub/a.csv"), False),
        (notification("landing", "inner/a.csv"), False),
        (notification("other", "in/a.csv"), False),
        (notification("landing", "in/a.csv", "s3:ObjectAccessed:Get"), False),
        (notification("landing", "in/a.csv", "s3:ObjectRemoved:Delete"), False),
        *((it, False) for it in (None, b"\xff", b"[]", b'{"Records": [{}]}')),
        pytest.param(b'{"a":' + b"[" * 100_000, False, id="deep"),
    ],
)
def test_only_a_new_file_or_marker_in_the_folder_is_news(value, is_news):
    assert NotificationFilter(source(marker="{name}.done")).is_news(value) == is_news


@pytest.mark.parametrize(("url", "key"), [("s3://b", "a.csv"), ("s3a://b/é +%/", "é +%/a.csv")])
def test_keys_are_decoded(url, key):
    assert NotificationFilter(source(url)).is_news(notification("b", key))


def test_listings_are_rarer_by_default_and_the_trigger_keeps_its_name():
    plain = source(notifications=None)
    assert [it.poll.seconds for it in (plain, source(), source(poll="9s"))] == [5, 60, 9]
    assert str(source()) == str(plain)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"url": "inbox"}, "for s3:// URLs"),
        ({"url": "sftp://host/in"}, "for s3:// URLs"),
        ({"notifications": "a b"}, "cannot be the name of a topic"),
        ({"notifications": True}, "must be a topic's name"),
        ({"notifications": Asset("a")}, "must be a topic's name"),
        ({"notifications": Topic("a") | Topic("b")}, "must be a topic's name"),
        ({"notifications": Topic("a", start="earliest")}, "no `start`"),
        ({"notifications": Topic("a").where("data.x == 1")}, "no rules"),
    ],
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(DefinitionError, match=error):
        source(**options)
