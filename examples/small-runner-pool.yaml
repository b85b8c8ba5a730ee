# One scale set of small runners serves jobs of every size: each job's pod goes wherever it fits.
# Use it with job-sizes.yaml. It needs hooks 0.8, or a ReadWriteMany work volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: small-runner-pool
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: small-runner-pool
      match:
        pods: [workflow, step]
        scaleSets: small
      placement: anyNode
      hostPorts: isolate
      ownedByRunner: true
      mutate:
        patchStrategicMerge:
          spec:
            nodeSelector: {pool: jobs}
            tolerations: [{key: pool, value: jobs, effect: NoSchedule}]
