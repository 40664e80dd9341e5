"""A real broker that takes signed tokens and has a topic policy, and a real OAuth provider."""

import runpy
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from headrace_events.config.settings import Settings
from tests.support.kafka import START, Broker, free_ports
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of

HERE = Path(__file__).parent
SECRET = "c0rrect+horse/battery:staple%"
LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"


@contextmanager
def running_issuer(folder):
    modules = CHECKOUT / ".tools" / "platform" / "node_modules"
    if not (shutil.which("node") and (modules / "oidc-provider").exists()):
        skip_for_lack_of("needs Node.js and oidc-provider, which `make chaos-platform` installs")
    port, issued = free_ports(1), folder / "issued"
    issued.touch()
    command = ["node", HERE / "issuer.mjs", modules, str(port), SECRET, issued]

    @contextmanager
    def frozen():
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "ready\n" in process.stdout
            url = f"http://127.0.0.1:{port}"
            yield SimpleNamespace(url=url, frozen=frozen, tokens=lambda: issued.read_text().split())
        finally:
            process.terminate()


class ManagedBroker(Broker):
    """Its first port takes anyone, for the tests' own clients."""

    def __init__(self, folder, issuer):
        self.issuer = issuer
        self.oauth_port = free_ports(2)
        self.iam_port = self.oauth_port + 1
        self.plugins = folder / "classes"
        jars = runpy.run_path(str(START))["resolve_jars"]()
        compiler = ["javac", "-proc:none", "-cp", f"{jars}/*", "-d", self.plugins]
        subprocess.run([*compiler, HERE / "Provider.java"], check=True)
        self.java_options += f" -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.url}/jwks"
        super().__init__(folder / "kafka", properties=self._properties)

    def _properties(self, port):
        ports = {"PLAINTEXT": port, "CONTROLLER": port + 1}
        ports |= {"OAUTH": self.oauth_port, "IAM": self.iam_port}
        properties = {
            "listeners": ",".join(f"{name}://127.0.0.1:{at}" for name, at in ports.items()),
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OAUTH:SASL_PLAINTEXT,IAM:SASL_PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": f"{self.issuer.url}/jwks",
            "sasl.oauthbearer.expected.issuer": self.issuer.url,
            "sasl.oauthbearer.expected.audience": "kafka",
            "connections.max.reauth.ms": 3600_000,  # a session then ends with its token
            "create.topic.policy.class.name": "Provider$Policy",
            "alter.config.policy.class.name": "Provider$Policy",
        }
        for name, handler in (("oauth", "OAuth"), ("iam", "Iam")):
            prefix = f"listener.name.{name}.oauthbearer.sasl"
            properties[f"{prefix}.jaas.config"] = f"{LOGIN};"
            properties[f"{prefix}.server.callback.handler.class"] = f"Provider${handler}"
        return properties

    def oauth_login(self, client="lasting", **changes):
        return {
            "kafka_tls": False,
            "kafka_sasl_mechanism": "OAUTHBEARER",
            "kafka_oauth_token_url": f"{self.issuer.url}/token",
            "kafka_username": client,
            "kafka_password": SECRET,
            "kafka_oauth_scope": "kafka",
            "kafka_oauth_extensions": "logicalCluster=lkc-1, identityPoolId=pool-2",
        } | {f"kafka_{name}": value for name, value in changes.items()}

    def with_oauth(self, namespace, client="lasting", **changes):
        login = self.oauth_login(client, **changes)
        return Settings(bus=f"kafka://127.0.0.1:{self.oauth_port}", namespace=namespace, **login)

    def iam_login(self, **changes):
        return {
            "kafka_tls": False,
            "kafka_sasl_mechanism": "AWS_MSK_IAM",
            "kafka_aws_region": "eu-west-1",
        } | {f"kafka_{name}": value for name, value in changes.items()}

    def with_iam(self, namespace, **changes):
        login = self.iam_login(**changes)
        return Settings(bus=f"kafka://127.0.0.1:{self.iam_port}", namespace=namespace, **login)
