import pytest

from headrace import UsageError
from headrace.kinds.scripts.git_source import require_plain_url


@pytest.mark.parametrize("url", ["https://me:wo/rd@host/a.git", "ssh://me@corp:word@host/a.git"])
def test_a_password_is_refused_whatever_the_login_holds(url):
    with pytest.raises(UsageError, match="stored on the bus"):
        require_plain_url(url)


@pytest.mark.parametrize("url", ["ssh://git@host:22/a@b.git", "git@host:team/a.git", "/srv/a.git"])
def test_a_url_with_no_password_is_accepted(url):
    assert require_plain_url(url) is None
