# A container's /dev/shm is 64 MiB, too small for browsers and data loaders.
# What a job writes there counts as its memory.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shm
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: shm
      mutate:
        patchStrategicMerge:
          spec:
            volumes:
            - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
            containers:
            - name: $job
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
