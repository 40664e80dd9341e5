import re
import socket
from pathlib import Path
from unittest.mock import Mock

import pytest
from fastapi import routing

from headrace import UsageError
from headrace_console.app import create_app
from tests.support.paths import CHECKOUT
from tests.support.probes import eventually

DOCS = CHECKOUT / "docs/reference/http-api.md"
ALLOWED = {
    "none": {None, "hr_unknown", "viewer", "operator", "admin", "shop"},
    "viewer": {"viewer", "operator", "admin", "shop"},
    "viewer*": {"viewer", "operator", "admin"},
    "operator": {"operator", "admin", "shop"},
    "operator*": {"operator", "admin"},
    "admin": {"admin", "shop"},
    "admin*": {"admin"},
}


def routes():
    app = create_app(Mock(partitions=lambda topic: []), Mock(), None, probe=Mock())
    # The FastAPI that Airflow holds us to has a flat list.
    for route in getattr(routing, "iter_route_contexts", iter)(app.routes):
        if getattr(route, "methods", None) is None:  # a mount
            yield "GET", route.path + "/{file}"
        else:
            yield from ((method, route.path) for method in route.methods - {"HEAD"})


def documented_roles():
    text = DOCS.read_text().replace(", with no project limit", "*")
    rows = re.findall(r"^\| (`[A-Z]+ /.*?) \| (\S+) \|", text, re.MULTILINE)
    rows += re.findall(r"^### (`.*`)\n\nRole: (\S+)\.", text, re.MULTILINE)
    return {each: role for cell, role in rows for each in re.findall(r"`(\w+) (\S+)`", cell)}


def test_each_route_takes_the_role_that_the_docs_name(console):
    roles = documented_roles()
    assert roles.keys() <= set(routes())
    for method, path in routes():
        is_page = method == "GET" and not path.startswith("/api")
        role = roles.get((method, path), "viewer" if is_page else None)
        assert role, f"Add {method} {path} to docs/reference/http-api.md."
        for token in ALLOWED["none"]:
            response = console.ask(method, re.sub("{.*?}", "absent", path), token)
            response.close()
            case = method, path, token, response.status_code
            if (method, path) == ("POST", "/sign-in"):  # it reads its token from the form
                assert response.status_code == 401, case
            elif token in ALLOWED[role]:
                may_be_refused = token == "shop" and (method, path) not in roles
                assert response.status_code not in (401, 500), case
                assert response.status_code != 403 or may_be_refused, case
            else:
                assert response.status_code == (403 if token in console.tokens else 401), case
            assert "default-src 'none'" in response.headers["content-security-policy"], case


def test_no_route_shows_or_touches_another_project(console):
    theirs = {"workflows": "payroll", "runs": console.payroll_run}
    body = {
        "rerun": {"task": "pay"},
        "mark": {"task": "pay", "state": "success"},
        "backfills": {"start": "2026-01-01", "end": "2026-01-01"},
        "discard": {"events": []},
    }
    for method, path in routes():
        if found := re.search(r"/(workflows|runs)/{", path):
            address = re.sub("{.*?}", theirs[found[1]], path, count=1).replace("{part}", "result")
            if not path.startswith("/api") or path.endswith(("/logs", "/report")):
                address += "?task=pay"
            response = console.ask(method, address, "shop", json=body.get(path.split("/")[-1]))
            assert response.status_code == 404, (method, path)
        elif method == "GET" and "{" not in path and path not in ("/api/stream", "/api/changes"):
            text = console.ask("GET", path, "shop").text
            assert not re.search(f"payroll|salaries|{console.payroll_run}", text), path
    for path in ("/api/runs", "/api/workflows", "/api/audit", "/api/assets"):
        assert "payroll" in console.ask("GET", f"{path}?limit=1000", "viewer").text

    with console.client("shop") as shop:
        assert "ingest" in {each.name for each in shop.workflows()}
        assert shop.audit("payroll") == shop.audit(console.payroll_run) == []
        for attempt in (
            lambda: shop.why("payrol"),
            lambda: shop.why(console.payroll_run),
            lambda: shop.runs("payrol"),
            lambda: shop.runs(project="hr"),
            lambda: shop.cancel_runs("payrol"),
            lambda: shop.repair_runs("ingest", project="hr"),
            lambda: shop.emit("salaries"),
            lambda: shop.partitions("salaries"),
            lambda: shop.deploy(console.site.folder / "hr"),
        ):
            with pytest.raises(UsageError) as refusal:
                attempt()
            assert "payroll" not in str(refusal.value)
        with pytest.raises(UsageError, match="belongs to the project 'hr'"):
            shop.deploy(console.site.folder / "hr", project="shop")

        past = shop.watch(from_start=True, tasks=True)
        with console.client("admin") as admin:
            admin.start("payroll", wait=True)
        own = shop.start("count_files")
        for status in past:
            assert status.workflow != "payroll"
            if (status.run_id, status.task, status.state) == (own, None, "success"):
                break


def test_why_does_not_say_that_another_project_holds_the_pool(console):
    with console.client("shop") as shop, console.client("admin") as admin:
        statuses = admin.watch(tasks=True)
        holder = admin.start("payroll_audit")
        next(each for each in statuses if (each.task, each.state) == ("hold", "running"))
        run = shop.start("refund")

        eventually(lambda: "held by hold of payroll_audit" in admin.why(run))
        assert "pay_back is queued. The pool bank is full.\n" in shop.why(run)
        assert [(it.name, it.busy, it.waiting) for it in shop.queues().pools] == [("bank", 1, 1)]
        admin.cancel(holder)


def test_the_sign_in_link_becomes_a_cookie_and_leaves_the_address(console):
    token = console.link.partition("token=")[2]
    response = console.ask("GET", f"{console.url}//elsewhere.example/?token={token}&a=1", None)

    assert (response.status_code, response.headers["location"]) == (303, "/elsewhere.example/?a=1")
    cookie, *attributes = response.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=lax"} <= set(attributes)
    assert console.ask("GET", "/api/me", None, {"cookie": cookie}).json()["role"] == "admin"
    assert console.ask("GET", f"/api/me?token={token}", None).status_code == 401
    refused = console.ask("GET", '/?token=wrong&a="><script>', None)
    assert refused.status_code == 401
    assert "set-cookie" not in refused.headers
    assert '"><script>' not in refused.text
    form = {"token": console.tokens["viewer"], "next": "/\\elsewhere.example"}
    signed_in = console.ask("POST", "/sign-in", None, {"x-forwarded-proto": "https"}, data=form)
    assert signed_in.headers["location"] == "/%5Celsewhere.example"
    assert "Secure" in signed_in.headers["set-cookie"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "elsewhere.example"}, 403),
        ({"host": "localhost.elsewhere.example"}, 403),
        ({"host": "localhost:1@elsewhere.example"}, 403),
        ({"host": "ops.example", "origin": "https://ops.example"}, 200),
        ({"host": "[::1]:8470"}, 200),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site", "sec-fetch-dest": "script"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
    ],
)
def test_a_foreign_host_or_origin_is_refused_whatever_the_token(console, headers, status):
    assert console.ask("GET", "/api/me", "admin", headers).status_code == status


@pytest.mark.parametrize(
    ("framing", "sent"),
    [
        ("Content-Length: 10000000000", b""),
        ("Transfer-Encoding: chunked", (b"10000\r\n" + b" " * 0x10000 + b"\r\n") * 17),
    ],
    ids=["declared", "chunked"],
)
@pytest.mark.parametrize("path", ["/api/asset-updates", "/sign-in"])
def test_an_oversized_body_is_refused_before_it_has_ended(console, path, framing, sent):
    token = console.tokens["operator"]
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{framing}"
    with socket.create_connection(("127.0.0.1", console.http.base_url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode() + sent)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_token_is_stored_hashed_named_in_the_audit_and_ends_when_revoked(console):
    site = console.site
    token = site.cli("token", "create", "night shift", "--role", "operator").stdout.strip()
    with console.client(token) as client, console.client("admin") as admin:
        run = client.start("release")
        client.cancel(run)
        assert [each.by for each in client.audit(run)] == ["token night shift"] * 2
        stored = [file for file in Path(site.bus).rglob("*") if file.is_file()]
        assert any(b"night shift" in file.read_bytes() for file in stored)
        assert not any(token.encode() in file.read_bytes() for file in stored)
        with pytest.raises(UsageError, match="already"):
            admin.create_token("night shift")

        statuses = client.watch()
        admin.revoke_token("night shift")

        assert console.ask("GET", "/api/me", token).status_code == 401
        assert "night shift" not in [each.name for each in admin.tokens()]

        def hear_of_a_run():
            admin.start("count_files", wait=True)
            next(statuses)

        with pytest.raises(UsageError, match="was revoked"):  # a stream checks once a second
            eventually(hear_of_a_run)
