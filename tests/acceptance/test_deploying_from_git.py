"""Deploying a repository."""

import subprocess

from headrace.client.deploy.git import origin_of


def test_deploy_from_git_records_the_commit_and_follows_a_target(site):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *identity, *arguments], cwd=site.project, text=True)

    def commit(version):
        site.define(f"@workflow\ndef flow(): task(lambda: {version}, name='version')()")
        git("add", ".")
        git("commit", "--quiet", "--no-gpg-sign", "--message", "Change")
        return git("rev-parse", "HEAD").strip()

    site.write("headrace.toml", f'[targets.prod]\nnamespace = "{site.namespace}"')
    git("init", "--quiet")
    first, second = commit(1), commit(2)
    git("tag", "v1", first)
    site.serve("planner", "dispatcher", "runner")
    for options, expected in [(["--ref", "v1"], (first, 1)), ([], (second, 2))]:
        arguments = ("deploy", site.project.as_uri(), "--target", "prod", *options)
        result = site.json(*arguments, env={"HEADRACE_NAMESPACE": "not-this-one"})
        run = site.client.start("flow", wait=True)
        assert (run.commit, run.tasks["version"].result) == expected
        assert (result["project"], result["commit"]) == ("project", expected[0])
    assert "git checkout failed" in site.cli("deploy", site.project, "--ref", "v9", status=2).stderr


async def test_no_part_of_a_password_in_the_url_is_kept(site):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], [*identity, "commit", "--no-gpg-sign", "--allow-empty", "-mFirst"]):
        subprocess.run(["git", *arguments], cwd=site.project, check=True, capture_output=True)
    async with origin_of(f"file://me:p@ssword@localhost{site.project}", None, None) as origin:
        assert origin.source == f"file://localhost{site.project}"
