# Tells Kustomize where a ScaledJob names a ConfigMap.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - kind: ScaledJob
        path: spec/jobTargetRef/template/spec/containers/envFrom/configMapRef/name
