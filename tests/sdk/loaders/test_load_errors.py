import pytest

from headrace import AsyncClient
from headrace.client.deploy.submissions import Source, Submission
from headrace_model.errors import DefinitionError


async def test_a_load_error_is_masked_for_the_caller_and_the_audit_trail(site, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_API", "hunter2")
    monkeypatch.setenv("HEADRACE_SECRETS_DIR", str(site.folder / "only-on-runners"))
    site.define("@workflow\ndef flow(): empty()")
    async with AsyncClient(site.bus, site.namespace) as client:
        await client.deploy(site.project)
        site.define("raise OSError('No hunter2 at postgresql://me:p@ss@db/shop')", "broken.py")
        masked = "broken.py:2: OSError: No *** at postgresql://***@db/shop"
        with pytest.raises(DefinitionError) as raised:
            await client.deploy(site.project)
        assert str(raised.value) == (await client.audit())[0].detail == masked

        source = Source(str(site.project), "project", None, None)
        with pytest.raises(DefinitionError):
            await client.submit(Submission(source, [], b"", ["Loaded elsewhere with hunter2."]))
        assert (await client.audit())[0].detail == "Loaded elsewhere with ***."
