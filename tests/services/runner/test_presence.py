"""A runner counts as gone only when that is certain."""

import os
import shutil

import pytest

from headrace_events.system import linux
from headrace_runner import presence


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runners" / "old"


def test_it_is_gone_once_the_last_holder_of_its_lock_is(folder):
    with presence.present(folder) as descriptor:
        inherited = os.dup(descriptor)
        presence.tree_begins(inherited)
        presence.tree_has_ended(inherited)
        assert not presence.is_gone(folder)
    assert not presence.is_gone(folder)
    os.close(inherited)
    assert presence.is_gone(folder)


def test_a_copy_of_the_folder_proves_nothing(folder, tmp_path):
    with presence.present(folder):
        assert not presence.is_gone(shutil.copytree(folder, tmp_path / "copy"))


@pytest.mark.parametrize("there", ["another machine or container", None])
def test_a_folder_from_elsewhere_proves_nothing(folder, monkeypatch, there):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(linux, "identity", lambda *_: there)
        with presence.present(folder):
            pass
    assert not presence.is_gone(folder)


def test_a_reaper_that_cannot_leave_its_file_leaves_doubt(folder):
    with presence.present(folder) as descriptor:
        presence.tree_begins(descriptor)
        presence.tree_begins(descriptor)  # which fails, as the name is taken
        presence.tree_has_ended(descriptor)
    assert not presence.is_gone(folder)


def test_an_old_folder_is_removed_unless_its_runner_lives(folder):
    with presence.present(folder):
        os.utime(folder, (0, 0))
        presence.remove_if_abandoned(folder)
        assert folder.exists()
    presence.remove_if_abandoned(folder)
    assert not folder.exists()
