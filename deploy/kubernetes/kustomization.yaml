# Needs a Kafka cluster and KEDA. See docs/reference/platform/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The scaler's address in runner/scaled-job.yaml names it too.
namespace: headrace

images:
  - name: headrace
    newName: registry.example.com/headrace
    newTag: 0.2.0

# Its name carries a hash, so a change of settings rolls the services.
configMapGenerator:
  - name: settings
    literals:
      - HEADRACE_BUS=kafka://kafka-bootstrap.kafka.svc:9093
      - HEADRACE_SECRETS_DIR=/etc/headrace/secrets
      # The files and the user name come from the Secret `kafka`, or for runners `runner-kafka`.
      - HEADRACE_KAFKA_CA_FILE=/etc/headrace/kafka/ca.crt
      - HEADRACE_KAFKA_SASL_MECHANISM=SCRAM-SHA-512
      - HEADRACE_KAFKA_PASSWORD_FILE=/etc/headrace/kafka/password
      # For production.
      # - HEADRACE_REPLICAS=3

resources:
  - namespace.yaml
  - services.yaml
  - console.yaml
  - stuck-runners
  - queues/default
  # - queues/training

patches:
  - path: each-service.yaml
    target:
      kind: StatefulSet
  # The console needs only webhooks' secrets, and its /metrics takes a token.
  - target: {kind: StatefulSet, name: console}
    patch: |-
      - {op: remove, path: /spec/template/metadata/annotations}
      - {op: test, path: /spec/template/spec/volumes/2/name, value: secrets}
      - {op: replace, path: /spec/template/spec/volumes/2/secret/secretName, value: webhook-secrets}
