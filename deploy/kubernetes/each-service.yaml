# Merged into every StatefulSet.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: each-service
spec:
  replicas: 2
  minReadySeconds: 10
  # The copies need no order, and one that is not ready must not keep the other from starting.
  podManagementPolicy: Parallel
  # A copy of the state, so that a new pod reads only what it missed. Kafka has all of it.
  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
  template:
    metadata:
      labels: {app.kubernetes.io/name: headrace}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: headrace}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: headrace
          image: headrace
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: HEADRACE_KAFKA_USERNAME
              valueFrom: {secretKeyRef: {name: kafka, key: username, optional: true}}
          ports: [{name: http, containerPort: 8080}]
          # Only readiness depends on Kafka: a restart would cure no outage, nor speed a restore.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 15
            timeoutSeconds: 12
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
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
        - {name: tmp, emptyDir: {}}
        - {name: kafka, secret: {secretName: kafka, optional: true}}
        - {name: secrets, secret: {secretName: service-secrets, optional: true}}
