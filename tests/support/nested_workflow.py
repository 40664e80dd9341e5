"""A map of groups with a loop inside, as docs/internals/model.md describes it."""

from headrace import group, task, workflow


@task
def train(region): ...
@task
def publish(model): ...
@group
def region(name):
    return publish(train.repeat(name, until=bool, max=5))


@workflow
def models():
    region.map(["eu", "us"])
