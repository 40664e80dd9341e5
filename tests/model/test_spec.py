"""The two shapes that the model was settled on, as docs/internals/model.md describes them."""

import msgspec
import pytest

from headrace_model.address import Address
from headrace_model.errors import NewerFormat
from headrace_model.graph import Graph
from headrace_model.spec import DONE, SPEC_FORMAT, Edge, Node, Scope, Task, Workflow, decode_spec
from tests.support.nested_workflow import models
from tests.support.planning import Planning, build, failure, success


def test_a_loop_in_a_mapped_group_keeps_each_pass_at_an_address_of_its_own():
    world = Planning(models).start()
    for item, index, done in ((0, 0, True), (1, 0, False)):
        world.end(f"region.train[{item}][{index}]", success(f"model {item}"))
        world.end(f"region.train:until[{item}][{index}]", success(chosen=(DONE,) * done))
    broken = world.out["r", "region.train[1][1]"].attempt
    world.end("region.train[1][1]", failure())
    world.finish()

    assert broken.address == Address("region.train[]", (1, 1))
    assert {task: state for task, state in world.states().items() if state != "success"} == {
        "region.train[1][1]": "failed",
        "region.train:until[1][1]": "upstream_failed",
        "region.train[1]": "failed",
        "region.publish[1]": "upstream_failed",
        "region": "failed",
    }
    graph = Graph(build(models))
    around = [graph.seen_from(broken.address, p.node.id) for p in graph.enclosing(broken.node)]
    assert around[1:] == [Address("region.train", (1,)), Address("region", ())]


def install_if_missing():
    """A Databricks job whose join has a condition for one parent and its other arm for another."""
    names = ("installed", "install", "configure", "generate")
    rules = dict.fromkeys(names, "ALL_SUCCESS") | {"generate": "AT_LEAST_ONE_SUCCESS"}
    edges = (
        Edge("installed", "install", ("false",)),
        Edge("install", "configure"),
        Edge("installed", "generate", ("true",)),
        Edge("configure", "generate"),
    )
    nodes = tuple(Node(name, Task("notebook"), rules[name]) for name in names)
    return Workflow("job", Scope(nodes, edges), SPEC_FORMAT, result_rule="leaves")


@pytest.mark.parametrize(
    ("outcome", "install", "expected"),
    [
        ("true", None, ["skipped", "skipped", "success"]),
        ("false", success(), ["success", "success", "success"]),
        ("false", failure(), ["failed", "upstream_failed", "upstream_failed"]),
    ],
)
def test_databricks_outcomes_and_rules_need_nothing_but_edges_and_joins(outcome, install, expected):
    world = Planning(install_if_missing()).start()
    world.end("installed", success(chosen=(outcome,)))
    world.finish(lambda ready: install if ready.task == "install" else success())
    assert [world.states()[name] for name in ("install", "configure", "generate")] == expected
    assert world.state() == ("success" if expected[-1] == "success" else "failed")


def test_a_spec_survives_json_and_a_newer_one_is_refused():
    spec = build(models)
    assert decode_spec(msgspec.json.encode(spec)) == spec
    with pytest.raises(NewerFormat):
        decode_spec(b'{"format": %d, "root": "something else"}' % (SPEC_FORMAT + 1))
