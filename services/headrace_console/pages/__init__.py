"""The console's pages.

The server renders every view whole, from its URL alone. The modules here read history and the
services, `views/` works out what to show, and `templates/` lays it out. In the browser,
`static/live.js` fetches the same URL again on each change, and patches the page in place.
"""

from fastapi import APIRouter

from headrace_console.pages import (
    assets,
    home,
    installation,
    logs,
    periods,
    run_lists,
    runs,
    streams,
    workflows,
)

router = APIRouter(include_in_schema=False)
for section in (home, workflows, streams, run_lists, runs, logs, assets, periods, installation):
    router.include_router(section.router)
