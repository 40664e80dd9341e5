"""Remove the pods of runners that cannot start, so that KEDA replaces them."""

import argparse
import json
import os
import ssl
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
PENDING_RUNNERS = {
    "labelSelector": "app.kubernetes.io/name=headrace,app.kubernetes.io/component=runner",
    "fieldSelector": "status.phase=Pending",
}
FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


def why_stuck(pod: dict[str, Any], oldest: datetime) -> str | None:
    for container in pod["status"].get("containerStatuses", ()):
        if (waiting := container["state"].get("waiting", {})).get("reason") in FAILURES:
            return f"{waiting['reason']}: {waiting.get('message', '')}"
    created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    return f"it has been pending since {created}" if created < oldest else None


def ask(account: Path, method: str, path: str) -> Any:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    trust = ssl.create_default_context(cafile=account / "ca.crt")
    namespace, token = ((account / name).read_text().strip() for name in ("namespace", "token"))
    server = HTTPSConnection(host, port, timeout=30, context=trust)
    headers = {"Authorization": f"Bearer {token}"}
    server.request(method, f"/api/v1/namespaces/{namespace}/{path}", headers=headers)
    answer = server.getresponse()
    if answer.status >= 300 and (method, answer.status) != ("DELETE", 404):
        raise SystemExit(f"Kubernetes refused {method} {path}: {answer.read().decode()}")
    return json.load(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, required=True, help="that a pod may be pending")
    parser.add_argument("--account", type=Path, default=ACCOUNT)
    options = parser.parse_args()
    oldest = datetime.now(UTC) - timedelta(minutes=options.minutes)
    for pod in ask(options.account, "GET", f"pods?{urlencode(PENDING_RUNNERS)}")["items"]:
        if why := why_stuck(pod, oldest):
            ask(options.account, "DELETE", f"pods/{pod['metadata']['name']}")
            print(f"Removed {pod['metadata']['name']}: {why}")


if __name__ == "__main__":
    main()
