apiVersion: v1
kind: Namespace
metadata:
  name: headrace
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Health, metrics and queue lengths have no sign-in, so only those who need them may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-scaler-and-monitoring
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [keda, monitoring]}
