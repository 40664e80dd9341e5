# Makes a queue's ScaledJob from its ConfigMap `queue`. Each folder of ../queues uses it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scaled-job.yaml]
configurations: [references.yaml]

replacements:
  - source: {kind: ConfigMap, name: queue, fieldPath: data.HEADRACE_QUEUES}
    targets:
      - select: {kind: ScaledJob}
        fieldPaths: [spec.triggers.0.metadata.url]
        options: {delimiter: /, index: 4}
  - source: {kind: ConfigMap, name: queue, fieldPath: data.HEADRACE_SLOTS}
    targets:
      - select: {kind: ScaledJob}
        fieldPaths: [spec.triggers.0.metadata.targetValue]
