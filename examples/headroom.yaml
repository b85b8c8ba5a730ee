# Runners of the gpu-* scale sets start only once a GPU node has capacity for their job, which is then reserved.
# Needs headroom.enabled, and the runners' namespace in runnerNamespaces.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-headroom
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: gpu-headroom
      match: {scaleSets: gpu-*}
      headroom:
        # The whole workflow pod, services included.
        requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
        metadata:
          # Goes on the placeholder, the runner and the workflow pod.
          annotations: {karpenter.sh/do-not-disrupt: "true"}
      mutate:
        patchStrategicMerge:
          spec:
            nodeSelector: {pool: gpu}
            tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
            - name: $job
              resources:
                requests: {cpu: 8, memory: 32Gi}
                limits: {nvidia.com/gpu: 1}
