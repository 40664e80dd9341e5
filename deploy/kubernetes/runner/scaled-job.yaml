# The runners of one queue. They are Jobs and not a Deployment, because an autoscaler cannot
# tell which pod is idle. KEDA only ever adds runners, and each leaves when it has no work.
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: runner
spec:
  pollingInterval: 5
  maxReplicaCount: 20
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 5
  # By default, a change to this file would delete the running Jobs.
  rollout: {strategy: gradual}
  triggers:
    - type: metrics-api
      metadata:
        url: http://dispatcher.headrace.svc:8080/queues/QUEUE
        # KEDA takes off every Job that has not ended. So this counts running tasks too, and a
        # draining runner as full.
        valueLocation: demand
        targetValue: "SLOTS"
  jobTargetRef:
    # Headrace retries tasks, and KEDA replaces runners.
    backoffLimit: 0
    template:
      metadata:
        labels: {app.kubernetes.io/name: headrace, app.kubernetes.io/component: runner}
        annotations:
          prometheus.io/scrape: "true"
          prometheus.io/port: "8080"
          # Node autoscalers would not wait out a long drain.
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        restartPolicy: Never
        # An evicted runner takes no more tasks and finishes its own. Set it above the longest.
        terminationGracePeriodSeconds: 3600
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: headrace
            image: headrace
            args: [serve, runner, --host, 0.0.0.0, --port, "8080", --exit-when-idle, --idle-for, 30s]
            envFrom: [{configMapRef: {name: settings}}, {configMapRef: {name: queue}}]
            # A task can read all that its runner can, so this is not the services' Kafka user.
            env:
              - name: HEADRACE_KAFKA_USERNAME
                valueFrom: {secretKeyRef: {name: runner-kafka, key: username, optional: true}}
            ports: [{name: http, containerPort: 8080}]
            readinessProbe:
              httpGet: {path: /healthz, port: http}
              periodSeconds: 5
              timeoutSeconds: 5
            # Patient, as tasks compete for the CPU. A runner stuck for this long has lost its
            # lease and cannot drain.
            livenessProbe:
              httpGet: {path: /livez, port: http}
              periodSeconds: 30
              timeoutSeconds: 12
              failureThreshold: 10
              terminationGracePeriodSeconds: 30
            resources:
              # Memory above the request would put it first in line when a node runs short.
              requests: {cpu: "1", memory: 2Gi}
              limits: {memory: 2Gi}
            securityContext:
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: home, mountPath: /home/headrace}
              - {name: tmp, mountPath: /tmp}
              - {name: kafka, mountPath: /etc/headrace/kafka, readOnly: true}
              - {name: secrets, mountPath: /etc/headrace/secrets, readOnly: true}
        volumes:
          - {name: home, emptyDir: {}}
          - {name: tmp, emptyDir: {}}
          - {name: kafka, secret: {secretName: runner-kafka, optional: true}}
          - {name: secrets, secret: {secretName: task-secrets, optional: true}}
