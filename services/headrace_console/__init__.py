"""The console: pages and an HTTP API over the client. It reads topics and publishes to them.

`app.create_app` puts it together, and `service.py` serves it. A request passes `request_checks.py`,
then `authentication.py`, and reaches a route of `api/` or `pages/` only with a valid token, or a
session from `sign_on/`. Just /static (the folder `pages/static`), /healthz, /livez and the routes
that sign in and out need none. Nor does a POST to /hooks/NAME, which `hooks/` checks by its
signature.

The API's routes are built from the client's verbs. A hand-written route declares what it needs,
from `authorization.py`:

    caller: Viewer    `name`, `role`, `project` and `may(role)`
    client: Client    an AsyncClient on the shared connection, for which other projects' workflows
                      and runs do not exist. Nor do they in `caller.history`, but its `attempts`
                      must be asked for by a run that was found there

Raised by a route, NotFound is a 404, Forbidden a 403, any other UsageError a 400 and Unreachable a
503, each as {"detail": "A sentence."}. The Content-Security-Policy allows no inline script or
style, and nothing from another host.

Pages act by POSTing JSON to the API with their cookie, and learn when to look again from the
server-sent events of GET /api/changes.
"""
