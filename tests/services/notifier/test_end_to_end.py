def test_alerts_arrive_by_mail_and_webhook_while_another_endpoint_hangs(site, mailbox, webhook):
    hook, hanging = webhook(), webhook()
    hanging.status = None
    up = site.up(
        f"""
        @task(retries=1, retry_delay=0)
        def load(n):
            print("\\n".join(f"line {{i}}" for i in range(100)))
            print(f"<b>item {{n}} attempt {{context().attempt}}</b>")
            raise ValueError("no such column")

        @workflow(notify={{"failure": ["oncall", {mailbox.url!r}], "retry": "oncall"}})
        def flow():
            load.map([0, 1, 2])
        """,
        env={"HEADRACE_SECRET_ONCALL": f"{hanging.url}/hunter2?rto=600, {hook.url}/hunter2"},
    )
    run_id = site.client.start("flow")

    retry, failure = hook.next(), hook.next()
    assert retry["title"].endswith("will be retried")
    assert "attempt 1" in retry["message"]
    assert (failure["title"], failure["type"]) == ("flow failed", "failure")

    mail = mailbox.next()
    text = mail.get_content()
    assert (mail["Subject"], mail.get_content_type()) == ("flow failed", "text/plain")
    assert f"headrace logs {run_id} 'load[0]'" in text
    assert "3 of 3 items failed. load[0] failed: ValueError: no such column" in text
    assert "<b>item 0 attempt 2</b>" in text
    assert "line 99" in text
    assert "line 50" not in text
    assert "line 50" in site.cli("logs", run_id, "load[0]").stdout

    hanging.next()
    up.terminate()
    assert up.wait(timeout=30) == 0


def test_a_refused_message_is_retried_and_outlives_a_restart(site, webhook):
    steady, flaky = webhook(), webhook()
    flaky.status = 503
    env = {"HEADRACE_SECRET_ONCALL": f"{steady.url} {flaky.url}/hunter2"}
    source = """
        @workflow(notify={"success": ["oncall", "unset"]})
        def flow():
            empty("nothing")
    """
    first = site.up(source, env=env)
    run_id = site.client.start("flow")
    assert [flaky.next()["status"] for _ in range(2)] == [503, 503]
    first.kill()
    first.wait()

    flaky.status = 200
    site.up(env=env)
    accepted = next(post for post in iter(flaky.next, None) if post["status"] == 200)
    assert run_id in accepted["message"]
    assert steady.posts.qsize() == 1

    log = first.log.read_text()
    assert "URL 2: It answered with HTTP status 503." in log
    assert "Set HEADRACE_SECRET_UNSET" in log
    stored = b"".join(f.read_bytes() for f in (site.folder / ".bus").rglob("*") if f.is_file())
    assert b"oncall" in stored
    assert b"hunter2" not in stored + log.encode()


def test_start_warn_after_and_late_arrive_and_a_trial_run_sends_nothing(site, webhook):
    hook = webhook()
    source = f"""
        @workflow(warn_after="50ms", notify={{"start": {hook.url!r}, "warn_after": {hook.url!r}}})
        def slow(): sleep("1s")

        @workflow(on=Asset("rates"), deadline=DEADLINE, notify={{"late": {hook.url!r}}})
        def report(): empty()
    """
    trial = site.run(source.replace("DEADLINE", "None"), "slow")["id"]
    site.up()
    run_id = site.json("start", "slow")["id"]
    messages = [hook.next()["message"] for _ in range(2)]
    assert all(run_id in each and trial not in each for each in messages)
    assert sum("still going after 50ms" in each for each in messages) == 1
    site.define(source.replace("DEADLINE", "Cron('* * * * * ?')"))
    assert "Missing: asset rates" in hook.next()["message"]
