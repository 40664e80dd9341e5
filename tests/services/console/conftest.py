from dataclasses import dataclass

import httpx
import pytest

from headrace import Client
from tests.support.site import Site

SHOP = """
    @task
    def load(region):
        print(f"loading <b>{region}</b>\\u2028on one line")
        if region == "bad":
            raise ValueError("no such region")
        return region

    @workflow(on=Asset("orders"), tags=["daily"])
    def ingest(region: str = "eu"):
        load(region)

    @workflow
    def release():
        approval(name="sign_off")

    @workflow
    def refund():
        shell("true", name="pay_back", pool=Pool("bank", 1))

    @workflow
    def count_files():
        task(lambda: len(context().files), name="count")()
"""
PAYROLL = """
    from headrace import *

    @workflow(on=Asset("salaries"))
    def payroll():
        shell("echo confidential", name="pay", pool=Pool("bank", 1))

    @workflow
    def payroll_audit():
        shell("sleep 600", name="hold", pool=Pool("bank", 1))
"""


@dataclass
class Console:
    """An `up` of the project "shop", to which the project "hr" is deployed too."""

    site: Site
    url: str
    link: str
    tokens: dict[str, str]
    http: httpx.Client
    payroll_run: str = ""

    def ask(self, method, path, token="admin", headers=None, **more):
        """`token` is a name in `tokens`, a token itself, or None."""
        bearer = {"authorization": f"Bearer {self.tokens.get(token, token)}"} if token else {}
        request = self.http.build_request(method, path, headers=bearer | (headers or {}), **more)
        response = self.http.send(request, stream=True)
        self.http.cookies.clear()
        if "event-stream" not in response.headers.get("content-type", ""):
            response.read()
        return response

    def client(self, token):
        return Client(url=self.url, token=self.tokens.get(token, token))


@pytest.fixture(scope="session")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with Site(folder, str(folder / ".bus"), "headrace") as site:
        hosts = {"HEADRACE_CONSOLE_HOSTS": "ops.example:443"}
        up = site.up(SHOP, "--project", "shop", "--link", env=hosts)
        with httpx.Client(base_url=up.url, timeout=60) as http:
            console = Console(site, up.url, up.link, {}, http)
            with console.client(up.token) as admin:
                for role in ("viewer", "operator", "admin"):
                    console.tokens[role] = admin.create_token(role, role).token
                console.tokens["shop"] = admin.create_token("shop", "admin", project="shop").token
                admin.deploy(site.write("../hr/flows.py", PAYROLL).parent.resolve())
                admin.emit("salaries", by_hand=True)
                console.payroll_run = admin.start("payroll", wait=True).id
            yield console
