components: [../../runner]
nameSuffix: -training
configMapGenerator:
  - {name: queue, literals: [HEADRACE_QUEUES=training, HEADRACE_SLOTS=1]}
images:
  - {name: headrace, newName: registry.example.com/training, newTag: "7"}
patches:
  - target: {kind: ScaledJob}
    patch: |-
      - op: replace
        path: /spec/jobTargetRef/template/spec/containers/0/resources
        value: {limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}}
