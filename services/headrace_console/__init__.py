"""The console: pages and an HTTP API over the client. It reads topics and publishes to them.

`app.create_app` puts it together, and `service.py` serves it. A request passes `guard.py`, then
`signing_in.py`, and reaches a route of `api/` or `pages.router` only with a valid token. Just
/static (the folder `pages/static`), /healthz, /livez, /sign-in and /sign-out need none.

A route declares what it needs, from `access.py`:

    caller: Viewer    `name`, `role`, `project`, `may(role)` and `may_see(workflow)`. `Operator`
                      and `Admin` are the same, and refuse lesser roles
    client: Client    an AsyncClient on the shared connection, for which other projects' workflows
                      and runs do not exist. Nor do they in `caller.history`, but its `attempts`
                      must be asked for by a run that was found there

Raised by a route, NotFound is a 404, Forbidden a 403, any other UsageError a 400 and Unreachable a
503, each as {"detail": "A sentence."}. The Content-Security-Policy allows no inline script or
style, and nothing from another host.

Pages act by POSTing JSON to the API with their cookie. The bodies are in `headrace.client.wire`,
and one whose fields are all optional may be left out:

    /api/workflows/{workflow}/runs        Start     -> {"id"}, which can be opened at once
    /api/workflows/{workflow}/backfills   Backfill  -> BackfillPlan; `dry_run` previews it
    /api/workflows/{workflow}/pause, /resume
    /api/runs/{run}/cancel, /repair (Repair), /rerun (Rerun), /mark (Mark), /approve (Approve)
    /api/dead-letters/{letter}/replay     Replay
    /sign-out                             a plain form

They learn when to look again from the server-sent events of GET /api/changes?workflow=: `ready`,
then `change` at most four times a second. GET /api/stream has the statuses themselves.
"""
