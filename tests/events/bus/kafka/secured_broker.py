"""One real broker with a port for each way of connecting, and an authorizer."""

import re

import trustme
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization as pem

from headrace_events.config.settings import Settings
from tests.support.kafka import Broker, free_ports
from tests.support.paths import CHECKOUT

DOCUMENT = CHECKOUT / "docs/reference/platform/kafka-security.md"
PASSWORD = "c0rrect, horse=é"
PLAIN_PASSWORD = "battery-staple"
PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "BRIEF": "SASL_PLAINTEXT"}
MODULES = "org.apache.kafka.common.security"
SCRAM = f"{MODULES}.scram.ScramLoginModule required;"


class SecuredBroker(Broker):
    """Whoever gives no name is a super user, as are `root` and the certificate `client.pem`."""

    def __init__(self, folder):
        first = free_ports(len(PROTOCOLS))
        self.ports = {name: first + number for number, name in enumerate(PROTOCOLS)}
        self.files = folder
        authority, stranger = trustme.CA(), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        stranger.cert_pem.write_to_path(folder / "stranger-ca.pem")
        for name, issuer, identity in [
            ("broker", authority, "127.0.0.1"),
            ("client", authority, "client"),
            ("stranger", stranger, "client"),
        ]:
            issued = issuer.issue_cert(identity, common_name="root")
            issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
            (folder / f"{name}.key").write_bytes(as_pkcs8(issued.private_key_pem.bytes()))
        both = [(folder / name).read_text() for name in ("broker.key", "broker.pem")]
        (folder / "keystore.pem").write_text("".join(both))
        super().__init__(folder / "kafka", properties=self._properties)

    def _properties(self, port):
        ports = {"PLAINTEXT": port, "CONTROLLER": port + 1} | self.ports
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | PROTOCOLS
        return {
            "listeners": ",".join(f"{name}://127.0.0.1:{at}" for name, at in ports.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.files / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.files / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f'{MODULES}.plain.PlainLoginModule required user_root="{PLAIN_PASSWORD}";'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": SCRAM,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": SCRAM,
            "listener.name.brief.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.brief.scram-sha-512.sasl.jaas.config": SCRAM,
            "listener.name.brief.scram-sha-512.connections.max.reauth.ms": 1000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
            "auto.create.topics.enable": "true",
        }

    def start(self):
        super().start()
        self.ports["PLAINTEXT"] = self.port
        self.admin = AdminClient({"bootstrap.servers": self.servers, "log_level": 0})
        self.add_users("root", mechanism=ScramMechanism.SCRAM_SHA_256)
        self.add_users("root")

    def stop(self):
        del self.admin
        return super().stop()

    def add_users(self, *names, mechanism=ScramMechanism.SCRAM_SHA_512):
        how = ScramCredentialInfo(mechanism, 4096)
        users = [UserScramCredentialUpsertion(name, how, PASSWORD.encode()) for name in names]
        results(self.admin.alter_user_scram_credentials(users))
        while not self._knows(names, mechanism):
            pass

    def _knows(self, names, mechanism):
        try:
            users = results(self.admin.describe_user_scram_credentials(list(names)))
        except KafkaException:
            return False
        return all(mechanism in [i.mechanism for i in u.scram_credential_infos] for u in users)

    def grant(self, grants):
        """Each is a user, an operation, a kind of resource and a name, which may end in `*`."""
        acls = [
            AclBinding(
                kind.replace(" ", "_"),
                name.removesuffix("*"),
                "prefixed" if name.endswith("*") else "literal",
                f"User:{user}",
                "*",
                operation.replace("DescribeConfigs", "describe_configs"),
                "allow",
            )
            for user, operation, kind, name in grants
        ]
        results(self.admin.create_acls(acls))
        every = AclBindingFilter("any", None, "any", None, None, "any", "any")
        while not set(acls) <= set(self.admin.describe_acls(every).result()):
            pass

    def settings(self, port, namespace, **kafka):
        """Names are given without `kafka_`, and files by their name in this broker's folder."""
        values = {
            f"kafka_{name}": str(self.files / value) if name.endswith("_file") else value
            for name, value in kafka.items()
        }
        return Settings(bus=f"kafka://127.0.0.1:{self.ports[port]}", namespace=namespace, **values)


def signed_in(user, password=PASSWORD, mechanism="SCRAM-SHA-512"):
    login = {"sasl_mechanism": mechanism, "username": user, "password": password}
    return {"ca_file": "ca.pem", **login}


def documented_acls(namespace):
    rows = re.findall(r"^\| (.+) \| (\w+) \| (.+) \| (`.+`) \|$", DOCUMENT.read_text(), re.M)
    roles = {role for who, *_ in rows for role in who.split(", ")} - {"everyone"}
    return [
        (role, operation, kind, f"{namespace}.{name}")
        for who, operation, kind, names in rows
        for role in (roles if who == "everyone" else who.split(", "))
        for name in re.findall("`(.+?)`", names)
    ]


def results(futures):
    return [future.result() for future in futures.values()]


def as_pkcs8(key, password=None):
    """The one form of private key that Kafka reads."""
    protection = pem.BestAvailableEncryption(password) if password else pem.NoEncryption()
    loaded = pem.load_pem_private_key(key, None)
    return loaded.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, protection)
