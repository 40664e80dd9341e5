"""A real Kubernetes control plane on loopback. It has no node, so no pod runs."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import trustme

from tests.integration.deploy.containers import require
from tests.support.kafka import free_ports
from tests.support.probes import eventually

KEDA = "github.com/kedacore/keda/v2@v2.17.2"  # as in .ci/validate and the Makefile
_CONTROLLERS = "job,cronjob,statefulset,disruption,serviceaccount,garbagecollector,podgc"


class Cluster:
    def __init__(self, folder):
        self.folder, self.port = folder, free_ports(3)
        self._stack, self._processes = ExitStack(), []
        self._env = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubectl(self, *arguments, input=None):
        """A warning, such as that a pod would break the namespace's standard, is a failure."""
        done = self.try_kubectl("--warnings-as-errors", *arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def try_kubectl(self, *arguments, input=None):
        for process in self._processes:
            assert process.poll() is None, process.args
        command = [require("kubectl"), "--namespace=headrace", *map(str, arguments)]
        return subprocess.run(command, env=self._env, input=input, capture_output=True, text=True)

    def get(self, kind, *options):
        items = json.loads(self.kubectl("get", kind, "--output=json", *options))["items"]
        return {each["metadata"]["name"]: each for each in items}

    def start_keda(self):
        self._run(
            "keda",
            "--enable-prometheus-metrics=false",
            "--health-probe-bind-address=0",
            "--metrics-service-bind-address=127.0.0.1:0",
            f"--cert-dir={self.folder}",
            env={"WATCH_NAMESPACE": "", "KEDA_CLUSTER_OBJECT_NAMESPACE": "default"},
        )

    def _start(self):
        folder, authority = self.folder, trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.crt")
        issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        issued.private_key_pem.write_to_path(key := folder / "tls.key")
        (folder / "tokens").write_text(f"{(token := os.urandom(16).hex())},admin,1,system:masters")
        server, etcd, peer = (f"127.0.0.1:{self.port + n}" for n in range(3))
        trust = f"--certificate-authority={folder}/ca.crt"
        self.kubectl("config", "set-cluster", "test", f"--server=https://{server}", trust)
        self.kubectl("config", "set-credentials", "admin", f"--token={token}")
        self.kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
        self.kubectl("config", "use-context", "test")
        self._run(
            *("etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://{peer}"),
            *(f"--listen-client-urls=http://{etcd}", f"--advertise-client-urls=http://{etcd}"),
        )
        self._run(
            *("kube-apiserver", f"--etcd-servers=http://{etcd}", f"--secure-port={self.port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *(f"--tls-cert-file={folder}/tls.crt", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            f"--service-account-issuer=https://{server}",
        )
        eventually(lambda: self.try_kubectl("get", "--raw=/readyz").returncode == 0)
        module = subprocess.check_output([require("go"), "mod", "download", "-json", KEDA])
        definitions = Path(json.loads(module)["Dir"], "config/crd/bases")
        # Not `kubectl`, as the API server warns of formats in KEDA's own schemas.
        assert self.try_kubectl("create", "--filename", definitions).returncode == 0
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self._run(
            *("kube-controller-manager", f"--kubeconfig={folder}/config", "--secure-port=0"),
            *("--leader-elect=false", f"--controllers={_CONTROLLERS}"),
        )

    def _run(self, program, *arguments, env=None):
        log = self._stack.enter_context((self.folder / f"{program}.log").open("w"))
        command, variables = [require(program), *arguments], self._env | (env or {})
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        self._processes.append(self._stack.enter_context(process))
        self._stack.callback(process.kill)
