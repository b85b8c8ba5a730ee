# A job picks its size with JOB_SIZE in its container's env. Without it, it is small.
apiVersion: v1
kind: ConfigMap
metadata:
  name: job-sizes
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: unknown-size
      match: {env: {JOB_SIZE: "?*"}}
      exclude: {env: {JOB_SIZE: [small, large]}}
      deny: JOB_SIZE is "${{ env.JOB_SIZE }}", and must be small or large

    - name: size-small
      mutate:
        patchStrategicMerge:
          spec:
            # A ResourceQuota on requests refuses a pod unless every container has them, fs-init too.
            initContainers:
            - name: $*
              resources: {requests: {+(cpu): 100m, +(memory): 128Mi}}
            containers:
            - name: $job
              resources: {requests: {+(cpu): 500m, +(memory): 1Gi}}
            - name: $services
              resources: {requests: {+(cpu): 100m, +(memory): 256Mi}}

    - name: size-large
      match: {env: {JOB_SIZE: large}}
      mutate:
        patchStrategicMerge:
          spec:
            containers:
            - name: $job
              resources:
                requests: {cpu: 4, memory: 16Gi}
                limits: {memory: 16Gi}
