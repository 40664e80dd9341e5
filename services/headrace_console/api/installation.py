"""Assets, deploys, and what belongs to the installation as a whole."""

from typing import Annotated, Any

from fastapi import Query

from headrace.client.deploy.draft import DeployResult
from headrace.client.http import bodies
from headrace.client.http.bodies import Page
from headrace.client.pruning import Pruned
from headrace.history.documents import AssetDocument, Health
from headrace_console.api.routing import PAGE, Cursor, Limit, page_by_id, page_of, route
from headrace_console.authorization import (
    Admin,
    Client,
    Operator,
    UnlimitedAdmin,
    UnlimitedOperator,
    UnlimitedViewer,
    Viewer,
)
from headrace_events.messages.operations import Action
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.replies import DispatchState, RunnerState
from headrace_model.errors import Forbidden

ByHand = Annotated[bool, Query(description="Also put it in the audit trail.")]


@route("GET", "/assets")
async def list_assets(
    client: Client, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[AssetDocument]:
    """Those that have had an update, and those that a deployed workflow names."""
    return page_of(await client.assets(), limit, cursor)


@route("POST", "/asset-updates", Operator)
async def emit(
    client: Client, caller: Viewer, body: bodies.Update, by_hand: ByHand = False
) -> None:
    """The webhook: publish an update of an asset. It is on the bus once this answers."""
    if caller.project is not None:
        relations = [each.definition.relations for each in caller.history.deployed().values()]
        if not any(f"[{body.asset}]" in (*each.starts, *each.started_by) for each in relations):
            raise Forbidden(f"No workflow of {caller.project!r} names the asset {body.asset!r}.")
    id, partition = (None if each is None else str(each) for each in (body.id, body.partition))
    await client.emit(body.asset, body.data, id=id, partition=partition, by_hand=by_hand)


@route("POST", "/deployments", Admin)
async def deploy(client: Client, caller: Viewer, body: bodies.Submission) -> DeployResult:
    """Replace a project's workflows with those that `headrace deploy --url` has loaded."""
    if caller.project not in (None, body.source.name):
        raise Forbidden(
            f"The token {caller.name!r} can deploy only the project {caller.project!r}. "
            f"Pass --project {caller.project} if this is it."
        )
    return await client.submit(body)


@route("GET", "/status")
async def status(client: Client) -> Health:
    """Which services answer, and what needs attention."""
    return await client.status()


@route("GET", "/runners")
async def list_runners(
    client: Client, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[RunnerState]:
    """The runners that the dispatcher knows."""
    return page_of(await client.runners(), limit, cursor)


@route("GET", "/queues")
async def queues(client: Client) -> DispatchState:
    """What runs on, and waits for, each queue and pool."""
    return await client.queues()


@route("GET", "/audit")
async def list_actions(
    client: Client, subject: str | None = None, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[Action]:
    """Who did what by hand, newest first: to anything, or to one workflow or run."""
    return page_by_id(await client.audit(subject, limit=limit + 1, before=cursor), limit)


@route("GET", "/dead-letters", UnlimitedViewer)
async def list_dead_letters(
    client: Client, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[DeadLetter]:
    """Records that a service could not act on, oldest first."""
    return page_of(await client.dead_letters(), limit, cursor)


@route("POST", "/dead-letters/{letter}/replay", UnlimitedOperator)
async def replay(client: Client, letter: str, body: bodies.Replay) -> None:
    """Put a dead letter back on its topic, as it was or as `value`, or just dismiss it."""
    await client.replay(letter, body.value, dismiss=body.dismiss)


@route("GET", "/variables", UnlimitedViewer)
async def list_variables(client: Client) -> dict[str, Any]:
    """The values that all tasks and templates can read."""
    return await client.variables()


@route("PUT", "/variables/{name}", UnlimitedOperator)
async def set_variable(client: Client, name: str, body: bodies.Variable) -> None:
    """Set a variable. Not for secrets."""
    await client.set_variable(name, body.value)


@route("DELETE", "/variables/{name}", UnlimitedOperator)
async def delete_variable(client: Client, name: str) -> None:
    """Delete a variable."""
    await client.delete_variable(name)


@route("POST", "/prune", UnlimitedAdmin)
async def prune(client: Client, body: bodies.Prune) -> Pruned:
    """Remove the runs that ended longer ago than this, with their logs and data."""
    return await client.prune(body.older_than, dry_run=body.dry_run)


@route("GET", "/me")
async def identify(caller: Viewer) -> bodies.Identity:
    """The token that this request came with."""
    return bodies.Identity(caller.name, caller.role, caller.project)


@route("GET", "/tokens", UnlimitedAdmin)
async def list_tokens(
    client: Client, limit: Limit = PAGE, cursor: Cursor = None
) -> Page[bodies.TokenDocument]:
    """The tokens that are not revoked."""
    return page_of(await client.tokens(), limit, cursor)


@route("POST", "/tokens", UnlimitedAdmin)
async def create_token(client: Client, body: bodies.NewToken) -> bodies.IssuedToken:
    """Make a token."""
    return await client.create_token(body.name, body.role, project=body.project)


@route("DELETE", "/tokens/{name}", UnlimitedAdmin)
async def revoke_token(client: Client, name: str) -> None:
    """Revoke a token, with the cookies and streams that rest on it."""
    await client.revoke_token(name)
