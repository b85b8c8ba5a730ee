# Jobs of the gpu-* scale sets get one GPU, on a node of the GPU pool.
# The pod stays on its runner's node, with any version of the hooks, so put the runners in that pool too.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: gpu
      match: {scaleSets: gpu-*}
      placement: sameNode
      mutate:
        patchStrategicMerge:
          spec:
            nodeSelector: {pool: gpu}
            tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
            - name: $job
              resources: {limits: {nvidia.com/gpu: 1}}
