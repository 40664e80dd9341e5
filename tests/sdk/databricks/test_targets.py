"""One target's deploy must not take the place of another's."""

import pytest

from headrace import Client
from headrace_model.errors import UsageError
from tests.sdk.databricks.tasks import script


def test_only_a_target_in_development_mode_can_be_replaced_by_another(folder, tmp_path):
    targets = {"dev": {"default": True, "mode": "development"}, "prod": {}}
    job = {"tasks": [script("t")]}
    folder.write("databricks.yml", {"targets": targets, "resources": {"jobs": {"job": job}}})
    (empty := tmp_path / "empty").mkdir()

    def deploy(path=folder.path, target=None, **options):
        with Client(tmp_path / ".bus", target=target) as client:
            return client.deploy(path, project="shop", **options)

    assert deploy().added == ["job"]
    assert deploy(target="prod").changed == ["job"]
    with pytest.raises(UsageError, match="'prod', which 'dev' would replace"):
        deploy()
    assert deploy(target="prod").unchanged == ["job"]
    assert deploy(empty, allow_empty=True).removed == ["job"]
    assert deploy().added == ["job"]
