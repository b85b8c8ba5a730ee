# A job that sets JOB_ARCH: arm64 in its container's env runs on an ARM node.
# This needs hooks 0.8, whose workflow pod may run apart from its runner.
apiVersion: v1
kind: ConfigMap
metadata:
  name: arm
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: arm
      match:
        pods: [workflow, step]
        env: {JOB_ARCH: arm64}
      mutate:
        patchStrategicMerge:
          spec:
            nodeSelector: {kubernetes.io/arch: arm64}
            tolerations:
            - {key: kubernetes.io/arch, value: arm64, effect: NoSchedule}
