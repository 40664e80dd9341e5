"""Single sign-on with a real provider, two consoles behind a TLS proxy, Kafka and Chromium."""

import json
import re
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from html import unescape
from pathlib import Path

import httpx
import pytest
import trustme
from playwright.sync_api import expect, sync_playwright

from tests.services.console.browser import chromium
from tests.support.kafka import consumer_of, free_ports
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of
from tests.support.site import Site

pytestmark = pytest.mark.long

LIBRARY = CHECKOUT / ".tools/platform/node_modules/oidc-provider/lib/index.js"
TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
CLIENT_SECRET = "a secret: with %+ signs"
FAULTS = {
    "other-key": ({"other_key": True}, "bad_signature"),
    "unsigned": ({"header": {"alg": "none"}}, "algorithm"),
    "other-audience": ({"claims": {"aud": "another"}}, "'aud'"),
    "other-issuer": ({"claims": {"iss": "https://127.0.0.1"}}, "'iss'"),
    "other-nonce": ({"claims": {"nonce": "another"}}, "'nonce'"),
    "expired": ({"claims": {"exp": 1000}}, "expired"),
    "other-person": ({"claims": {"sub": "ada"}}, "sub does not match"),
}


def person(name, *groups, **more):
    return {"email": f"{name}@example.com", "email_verified": True, "groups": groups} | more


PEOPLE = {
    "ada": person("ada", "platform"),
    "bob": person("bob", "shop", "hr"),
    "cy": person("cy", "shop"),
    "dee": person("dee", "shop"),
    "boss": person("boss"),
    "guest": person("guest", "visitors"),
    "unverified": person("boss", email_verified=False),
    **{name: person(name, "platform", fault=fault) for name, (fault, _) in FAULTS.items()},
}
ROLES = [
    {"claim": "groups", "value": "platform", "role": "admin"},
    {"claim": "groups", "value": "shop", "role": "operator", "project": "shop"},
    {"claim": "groups", "value": "hr", "role": "viewer", "project": "hr"},
    {"claim": "email", "value": "boss@example.com", "role": "viewer"},
]
SHOP = """
    @workflow
    def release():
        approval(name="sign_off")
"""
HR = "from headrace import *\n@workflow\ndef payroll():\n    shell('true')\n"


@dataclass
class Company:
    site: Site
    url: str  # of the proxy
    consoles: list
    spare_port: int
    env: dict

    def visitor(self, url=None):
        return httpx.Client(base_url=url or self.url, verify=TRUST, trust_env=False, timeout=60)

    @contextmanager
    def other_console(self, trusts_provider=True, **settings):
        """A visitor of one with other settings, and with no proxy."""
        env = self.env | {f"HEADRACE_{name.upper()}": value for name, value in settings.items()}
        env |= {} if trusts_provider else {"SSL_CERT_FILE": ""}
        (console,) = self.site.serve("console", env=env, arguments=("--port", self.spare_port))
        try:
            with self.visitor(console.url) as visitor:
                yield visitor
        finally:
            console.kill()
            console.wait()


@pytest.fixture(scope="module")
def company(kafka, tmp_path_factory):
    if not (shutil.which("node") and LIBRARY.exists()):
        skip_for_lack_of("it needs Node, and oidc-provider from `make chaos-platform`")
    folder, authority = tmp_path_factory.mktemp("sign-on"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("localhost", "127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := str(folder / "server.pem"))
    ports = list(range(first := free_ports(3), first + 3))
    given = {"pem": pem, "people": PEOPLE, "secret": CLIENT_SECRET, "consoles": ports}
    script = Path(__file__).with_name("provider.mjs")
    command = ["node", script, json.dumps(given | {"library": str(LIBRARY)})]
    with ExitStack() as stack:
        provider = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(provider.kill)
        _, issuer, url = next(line for line in provider.stdout if line.startswith("ready")).split()
        env = {
            "HEADRACE_OIDC_ISSUER": issuer,
            "HEADRACE_OIDC_CLIENT_ID": "headrace",
            "HEADRACE_OIDC_ROLES": json.dumps(ROLES),
            "HEADRACE_OIDC_SCOPES": "email,groups",
            "HEADRACE_SECRET_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "HEADRACE_LOG_LEVEL": "debug",
            "SSL_CERT_FILE": str(folder / "ca.pem"),
        }
        site = stack.enter_context(Site(folder, kafka.address, folder.name))
        site.env["HEADRACE_PARTITIONS"] = "1"
        up = site.up(SHOP, "--project", "shop", "--port", ports[0], env=env)
        consoles = [up, *site.serve("console", env=env, arguments=("--port", ports[1]))]
        site.cli("deploy", site.write("../hr/flows.py", HR).parent.resolve())
        authority.configure_trust(TRUST)
        yield Company(site, url, consoles, ports[2], env)


@pytest.fixture
def visitor(company):
    with company.visitor() as visitor:
        yield visitor


@pytest.fixture
def page(company):
    if not chromium.find():
        skip_for_lack_of("the browser tests need `chromium` on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = chromium.launch(playwright)
        yield browser.new_context(base_url=company.url, ignore_https_errors=True).new_page()


def enter(page, name):
    page.get_by_role("link", name="Sign in with single sign-on").click()
    page.locator("[name=login]").fill(name)
    page.get_by_role("button", name="Continue").click()


def way_back(visitor, name, after="/"):
    """Signs in at the provider, and gives the address that it sends the browser back to."""
    with httpx.Client(verify=TRUST, trust_env=False) as there:
        address = visitor.get("/sign-in/start", params={"next": after}).headers["location"]
        form = there.get(address, follow_redirects=True)
        answer = there.post(form.url, data={"login": name})
        return there.get(answer.headers["location"]).headers["location"]


def sign_in(visitor, name, after="/"):
    return visitor.get(way_back(visitor, name, after))


def alert(response):
    return unescape(re.search(r'role="alert">(.*?)</p>', response.text, re.DOTALL)[1])


def me(visitor):
    response = visitor.get("/api/me")
    return tuple(response.json().values()) if response.is_success else response.status_code


def cookie_of(visitor):
    (cookie,) = (each for each in visitor.cookies.jar if each.value.startswith("hr_"))
    return cookie


def test_a_person_signs_in_acts_under_their_name_and_signs_out(company, page):
    run = company.site.client.start("release")
    company.site.reaches("waiting", "sign_off", run)
    page.goto(f"/runs/{run}?from=mail")
    enter(page, "ada")
    expect(page.locator(".who")).to_have_text("ada@example.com · admin")
    assert page.url == f"{company.url}/runs/{run}?from=mail"
    (cookie,) = page.context.cookies(company.url)
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

    page.get_by_role("button", name="Approve").click()
    assert company.site.reaches("success", run_id=run)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in to Headrace")
    done = {each.verb for each in company.site.client.audit() if each.by == "ada@example.com"}
    assert done >= {"sign in", "approve", "sign out"}
    copy = {"cookie": f"{cookie['name']}={cookie['value']}"}
    with company.visitor() as thief:
        assert [thief.get("/api/me", headers=copy).status_code for _ in range(2)] == [401, 401]

    enter(page, "boss")  # the provider still knows Ada, and must ask all the same
    expect(page.locator(".who")).to_have_text("boss@example.com · viewer")


def test_a_refused_person_tries_another_account_which_has_two_projects(company, page):
    page.goto("/")
    enter(page, "guest")
    expect(page.get_by_role("alert")).to_contain_text("You are guest@example.com, and no rule")
    assert page.context.cookies(company.url) == []
    enter(page, "bob")
    expect(page.locator("main")).to_contain_text("release")
    expect(page.locator("main")).not_to_contain_text("payroll")
    page.get_by_role("link", name="operator of shop").click()
    page.get_by_role("button", name="viewer of hr").click()
    expect(page.locator(".who")).to_have_text("bob@example.com · viewer of hr")
    expect(page.locator("main")).to_contain_text("payroll")
    expect(page.locator("main")).not_to_contain_text("release")

    company.site.cli("token", "revoke", "bob@example.com")  # the open page notices by itself
    expect(page.get_by_role("alert")).to_have_text("Your session has ended. Sign in again.")


def test_a_person_with_several_roles_is_told_that_another_may_help(company, visitor):
    run, hint = company.site.client.start("payroll"), "You are working as {}, and can change"
    sign_in(visitor, "bob")
    page = visitor.get(f"/runs/{run}", headers={"accept": "text/html"})
    assert page.status_code == 404
    assert hint.format("operator of shop") in page.text
    visitor.post("/access", data={"project": "hr"})
    assert hint.format("viewer of hr") in visitor.post("/api/workflows/payroll/runs").text


def test_a_client_secret_may_end_in_a_newline(company):
    with company.other_console(secret_oidc_client_secret=f"{CLIENT_SECRET}\n") as visitor:
        assert sign_in(visitor, "boss").status_code == 303


def test_a_session_has_only_its_role_and_project(company, visitor):
    sign_in(visitor, "cy")
    for project in ("hr", ""):
        visitor.post("/access", data={"project": project})
        assert me(visitor) == me(visitor) == ("cy@example.com", "operator", "shop")
    assert visitor.post("/api/workflows/payroll/runs").status_code == 404
    refusal = visitor.get("/api/tokens").json()["detail"]
    assert refusal == "That takes the role admin, and cy@example.com has operator."
    for path in ("/api/workflows/release/runs", "/sign-out", "/access"):
        assert visitor.post(path, headers={"origin": "https://other.example"}).status_code == 403
    secret = cookie_of(visitor).value
    assert visitor.get("/api/me", headers={"authorization": f"Bearer {secret}"}).status_code == 401
    assert visitor.get("/", params={"token": secret}).status_code == 401


def test_an_unverified_address_gives_neither_a_role_nor_a_name(visitor):
    refused = sign_in(visitor, "unverified")
    assert (refused.status_code, me(visitor)) == (403, 401)
    assert "You are unverified," in alert(refused)
    assert "has not verified your 'email'" in alert(refused)


def test_the_providers_refusal_is_shown_as_text(visitor):
    refused = sign_in(visitor, "nobody")
    assert "access_denied &lt;b&gt;No such person" in refused.text
    assert me(visitor) == 401


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_id_token_is_refused(visitor, name):
    assert FAULTS[name][1] in alert(sign_in(visitor, name))
    assert me(visitor) == 401


def test_a_code_works_once_and_only_in_the_browser_that_asked_for_it(company, visitor):
    address = httpx.URL(way_back(visitor, "ada"))
    login = dict(visitor.cookies)
    assert all(name.startswith("__Host-") for name in login)
    with company.visitor() as other:
        assert "another browser" in alert(other.get(address))
        own = httpx.URL(way_back(other, "cy"))
        assert "another browser" in alert(other.get(address))
        swapped = own.copy_set_param("code", address.params["code"])
        assert "refused the code" in alert(other.get(swapped))  # by PKCE
        assert me(other) == 401
        assert visitor.get(address).status_code == 303
        other.cookies.update(login)
        assert "refused the code" in alert(other.get(address))


def test_two_tabs_can_sign_in_at_once(visitor):
    addresses = [way_back(visitor, "ada", after) for after in ("/runs?state=failed", "/assets")]
    places = [visitor.get(each).headers["location"] for each in addresses]
    assert places == ["/runs?state=failed", "/assets"]


@pytest.mark.parametrize(
    "after", ["//other.example", "https://other.example", "/\\other.example", "/\t/x", "/a" * 900]
)
def test_a_sign_in_leads_only_to_this_console(visitor, after):
    assert re.fullmatch(r"/([\w%][\w%./]*)?", sign_in(visitor, "ada", after).headers["location"])


def test_the_link_and_tokens_still_work(company, visitor):
    with company.visitor(company.consoles[0].url) as local:
        local.get(company.consoles[0].link)
        assert me(local) == ("sign-in", "admin", None)
    token = company.site.client.create_token("ci", "operator").token
    answer = visitor.get("/api/me", headers={"authorization": f"Bearer {token}"})
    assert answer.json()["name"] == "ci"
    visitor.post("/sign-in", data={"token": token})
    visitor.post("/sign-out")
    assert "ci" in [each.name for each in company.site.client.tokens()]


def test_an_eleventh_session_ends_the_oldest(company):
    with ExitStack() as stack:
        browsers = [stack.enter_context(company.visitor()) for _ in range(11)]
        for each in browsers:
            sign_in(each, "dee")
        assert [me(each) == 401 for each in browsers] == [True] + [False] * 10
    listed = [each for each in company.site.client.tokens() if each.created_by == "dee@example.com"]
    assert len(listed) == 10


def test_no_secret_reaches_the_bus_or_a_log(company, visitor, kafka):
    address = httpx.URL(way_back(visitor, "ada"))
    (login,) = visitor.cookies.values()
    visitor.get(address)
    secrets = [CLIENT_SECRET, address.params["code"], login[:64], cookie_of(visitor).value, "eyJ"]
    stored = b""
    for topic in ("tokens", "actions"):
        stored += b"".join(records_of(kafka, f"{company.site.namespace}.{topic}"))
    assert b"ada@example.com" in stored
    stored += b"".join(each.log.read_bytes() for each in company.consoles)
    assert [each for each in secrets if each.encode() in stored] == []


def records_of(kafka, topic):
    with consumer_of(kafka, topic, settings={"enable.partition.eof": True}) as consumer:
        while not (record := consumer.poll(60)).error():
            yield record.value()


def test_a_session_expires_with_its_streams_even_if_the_browser_keeps_the_cookie(company):
    with company.other_console(
        oidc_session="8s", oidc_client_id="public", secret_oidc_client_secret=""
    ) as visitor:
        sign_in(visitor, "boss")
        cookie_of(visitor).expires = None
        with visitor.stream("GET", "/api/changes") as changes:
            assert "The session of boss@example.com has ended." in changes.read().decode()
        assert cookie_of(visitor)
        assert me(visitor) == 401


def test_other_rules_end_a_session_and_a_wrong_secret_is_named(company, visitor):
    sign_in(visitor, "ada")
    settings = {"oidc_roles": json.dumps(ROLES[1:]), "secret_oidc_client_secret": "not-this-one"}
    with company.other_console(**settings, console_hosts="ops.example") as other:
        other.cookies.set(f"headrace_{company.spare_port}", cookie_of(visitor).value)
        assert me(other) == 401
        refused = sign_in(other, "cy")
        assert "Check oidc_client_id and the secret 'oidc_client_secret'" in alert(refused)
        assert "not-this-one" not in refused.text

        forgetful_proxy = other.get("/sign-in/start", headers={"host": "ops.example"})
        assert "; Secure" in forgetful_proxy.headers["set-cookie"]
        callback = httpx.URL(forgetful_proxy.headers["location"]).params["redirect_uri"]
        assert callback == "https://ops.example/sign-in/callback"


@pytest.mark.parametrize("fault", ["untrusted", "path", "name", "no provider"])
def test_a_wrong_issuer_is_named(company, fault):
    issuer = company.env["HEADRACE_OIDC_ISSUER"]
    settings, reason = {
        "untrusted": ({"trusts_provider": False}, "CERTIFICATE_VERIFY_FAILED"),
        "path": ({"oidc_issuer": f"{issuer}/absent"}, "answered 404"),
        "name": ({"oidc_issuer": issuer.replace("127.0.0.1", "localhost")}, "another issuer"),
        "no provider": ({"oidc_issuer": company.consoles[0].url}, "answered 401"),
    }[fault]
    with company.other_console(**settings) as visitor:
        refused = visitor.get("/sign-in/start")
    assert refused.status_code == 503
    assert reason in alert(refused)
    assert "oidc_issuer" in alert(refused)
