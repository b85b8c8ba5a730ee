apiVersion: v1
kind: ConfigMap
metadata:
  name: rules
  namespace: team-ml
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: shared-memory
      mutate:
        patchStrategicMerge:
          spec:
            volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 512Mi}}]
            containers:
            - {name: $job, volumeMounts: [{name: shm, mountPath: /dev/shm}]}
