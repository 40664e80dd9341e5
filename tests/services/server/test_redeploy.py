import time

import pytest

from headrace_events.config.settings import Settings
from headrace_server import redeploy


async def test_a_look_that_had_to_wait_does_not_put_off_the_next(tmp_path, monkeypatch):
    """On a busy machine, most of the time that a look at the files takes is not its own."""

    async def stop(seconds):
        raise InterruptedError(seconds)

    deployer = redeploy.Redeployer(tmp_path, lambda: Settings(bus=str(tmp_path / "bus")))
    monkeypatch.setattr(deployer, "_stat_files", lambda: time.sleep(0.5) or {})
    monkeypatch.setattr(redeploy.asyncio, "sleep", stop)
    with pytest.raises(InterruptedError) as pause:
        await deployer.follow(None, None)
    assert pause.value.args[0] < 0.5 / redeploy._MAX_CPU_FRACTION
