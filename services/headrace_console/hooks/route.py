"""POST /hooks/NAME. A signature takes the place of a token."""

import re

import msgspec
import structlog
from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import Scope

from headrace_console.error_responses import problem
from headrace_console.hooks.deployed_hooks import DeployedHooks
from headrace_console.hooks.request_events import event_of
from headrace_console.hooks.signatures import NotGenuine, verify
from headrace_events.installation.installation import Installation
from headrace_events.messages.trigger_inbox import WebhookReceived
from headrace_model.errors import Unreachable, UsageError

_PATH = re.compile(r"/hooks/[^/]+/?")

router = APIRouter(include_in_schema=False)


def is_for_hook(scope: Scope) -> bool:
    return scope["method"] == "POST" and _PATH.fullmatch(scope["path"]) is not None


@router.post("/hooks/{name}")
@router.post("/hooks/{name}/")
async def receive(name: str, request: Request) -> Response:
    """Anybody may call, so no answer names a workflow, a secret or the bus."""
    try:
        return await _receive(name, request)
    except ClientDisconnect:
        return problem(400, "The body was cut short.")
    except Unreachable as error:
        structlog.get_logger().warning("webhook turned away", error=str(error))
        return problem(503, "The event could not be stored. Send it again.")


async def _receive(name: str, request: Request) -> Response:
    installation: Installation = request.app.state.installation
    deployed: DeployedHooks = request.app.state.hooks
    body, headers = await request.body(), dict(request.headers)
    if not (hooks := (await deployed.current()).get(name)):
        return problem(404, "No workflow listens to this hook.")
    now, lacks_secret = installation.now(), False
    messages: list[WebhookReceived] = []
    refusals: list[str] = []
    for hook, listeners in hooks.items():
        try:
            keys = deployed.keys_of(hook)
            verify(hook, keys, headers, body, now)
        except UsageError:
            lacks_secret = True
        except NotGenuine as refusal:
            refusals.append(str(refusal))
        else:
            event = event_of(hook, keys, headers, body, now)
            json = msgspec.json.encode(event).decode()
            messages += [WebhookReceived(each.workflow, str(hook), json) for each in listeners]
    if messages:
        await installation.publish(*messages)
        return JSONResponse({"id": event.id}, 202)
    if lacks_secret:  # the request may well be genuine, so its sender should try again
        return problem(503, "The console lacks this hook's secret. `headrace status` says more.")
    return problem(401, " ".join(dict.fromkeys(refusals)))
