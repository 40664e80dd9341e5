"""History's tables as one project sees them.

A workflow's name can pass from one project to another, and its past does not go with it. A run that
was asked for before a takeover may be announced after it, so its code must be the project's too.
"""

from headrace.history.fold import DEPLOY, FAILED_DEPLOY

_IS_OWN = (
    "EXISTS (SELECT 1 FROM own WHERE workflow = it.workflow AND it.time >= ifnull(taken_at, 0))"
)
_PARTS = (
    "own JOIN workflows ON name = workflow, json_tree(CAST(deployed AS TEXT), '$.definition.{}')"
)
_OWN_ASSETS = f"SELECT atom FROM {_PARTS.format('ties')}"
_OWN_TOPICS = (
    f"SELECT json_extract(value, '$.name') FROM {_PARTS.format('trigger')} "
    "WHERE iif(type = 'object', json_extract(value, '$.type'), '') = 'topic'"
)


def tables_of(project: str) -> str:
    """Put before a SELECT, it stands in for the tables of the same names."""
    name = f"CAST(x'{project.encode().hex()}' AS TEXT)"  # a `?` would renumber the query's own
    return f"""WITH
own AS NOT MATERIALIZED (SELECT * FROM owners WHERE project = {name}),
releases AS NOT MATERIALIZED (SELECT * FROM main.releases WHERE project = {name}),
load_errors AS NOT MATERIALIZED (SELECT * FROM main.load_errors WHERE project = {name}),
runs AS NOT MATERIALIZED (SELECT rowid, * FROM main.runs AS it WHERE EXISTS (
    SELECT 1 FROM own WHERE workflow = it.workflow AND (taken_at IS NULL OR
        it.requested_at >= taken_at AND EXISTS (SELECT 1 FROM releases
            WHERE version = json_extract(CAST(it.status AS TEXT), '$.version'))))),
asset_updates AS NOT MATERIALIZED (SELECT asset, time, partition,
    (SELECT id FROM runs WHERE id = it.run_id) AS run_id FROM main.asset_updates AS it),
alerts AS NOT MATERIALIZED (SELECT rowid, * FROM main.alerts AS it WHERE {_IS_OWN}
    AND (run_id IS NULL OR EXISTS (SELECT 1 FROM runs WHERE id = it.run_id))),
actions AS NOT MATERIALIZED (SELECT rowid, * FROM main.actions AS it WHERE {_IS_OWN}
    OR subject = {name} AND verb IN ('{DEPLOY}', '{FAILED_DEPLOY}')
    OR verb = 'emit' AND '[' || subject || ']' IN ({_OWN_ASSETS})
    OR verb = 'produce' AND subject IN ({_OWN_TOPICS}))
"""
