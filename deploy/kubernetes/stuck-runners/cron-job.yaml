# KEDA counts a Job whose pod cannot start as a runner, and Kubernetes never gives up on one. Once
# this has removed the pod, its Job fails, and KEDA starts another from the current template.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: stuck-runners
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 0
      # Or one that cannot start itself would hold up the next.
      activeDeadlineSeconds: 120
      template:
        metadata:
          labels: {app.kubernetes.io/component: stuck-runners}
        spec:
          restartPolicy: Never
          serviceAccountName: stuck-runners
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: remove
              image: headrace
              command: [python, /etc/headrace/remove.py, --minutes, "15"]
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {memory: 128Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts: [{name: script, mountPath: /etc/headrace, readOnly: true}]
          volumes: [{name: script, configMap: {name: stuck-runners}}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stuck-runners
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stuck-runners
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stuck-runners
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stuck-runners}
subjects: [{kind: ServiceAccount, name: stuck-runners}]
