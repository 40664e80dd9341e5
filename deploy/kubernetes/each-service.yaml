# Merged into every Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: each-service
spec:
  replicas: 2
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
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
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: kafka, secret: {secretName: kafka, optional: true}}
        - {name: secrets, secret: {secretName: service-secrets, optional: true}}
