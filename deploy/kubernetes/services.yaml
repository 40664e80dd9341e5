# What the services share is in each-service.yaml.
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trigger
spec:
  serviceName: trigger
  selector:
    matchLabels: {app.kubernetes.io/component: trigger}
  template:
    metadata:
      labels: {app.kubernetes.io/component: trigger}
    spec:
      containers:
        - name: headrace
          args: [serve, trigger, --host, 0.0.0.0, --port, "8080"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trigger
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: trigger}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: planner
spec:
  serviceName: planner
  selector:
    matchLabels: {app.kubernetes.io/component: planner}
  template:
    metadata:
      labels: {app.kubernetes.io/component: planner}
    spec:
      containers:
        - name: headrace
          args: [serve, planner, --host, 0.0.0.0, --port, "8080"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: planner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: planner}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dispatcher
spec:
  serviceName: dispatcher
  selector:
    matchLabels: {app.kubernetes.io/component: dispatcher}
  template:
    metadata:
      labels: {app.kubernetes.io/component: dispatcher}
    spec:
      containers:
        - name: headrace
          args: [serve, dispatcher, --host, 0.0.0.0, --port, "8080"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dispatcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: dispatcher}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notifier
spec:
  serviceName: notifier
  selector:
    matchLabels: {app.kubernetes.io/component: notifier}
  template:
    metadata:
      labels: {app.kubernetes.io/component: notifier}
    spec:
      containers:
        - name: headrace
          args: [serve, notifier, --host, 0.0.0.0, --port, "8080"]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: notifier
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: notifier}
---
# For KEDA. A standby dispatcher answers too.
apiVersion: v1
kind: Service
metadata:
  name: dispatcher
spec:
  selector: {app.kubernetes.io/component: dispatcher}
  ports: [{name: http, port: 8080, targetPort: http}]
