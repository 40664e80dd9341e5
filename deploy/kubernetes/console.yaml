# See each-service.yaml for the rest. To reach it by a name, add an Ingress with TLS, admit that in
# namespace.yaml, and set HEADRACE_CONSOLE_HOSTS.
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: console
spec:
  serviceName: console
  selector:
    matchLabels: {app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/component: console}
    spec:
      containers:
        - name: headrace
          # A link would put an admin's token in the log, and work on only one of the copies.
          args: [serve, console, --host, 0.0.0.0, --port, "8080", --no-link]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: console
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: console}
---
apiVersion: v1
kind: Service
metadata:
  name: console
spec:
  selector: {app.kubernetes.io/component: console}
  ports: [{name: http, port: 8080, targetPort: http}]
