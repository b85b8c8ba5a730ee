apiVersion: v1
kind: ConfigMap
metadata:
  name: rules
  namespace: team-web
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: browser-tests
      mutate:
        patchStrategicMerge:
          spec:
            containers:
            - {name: $job, resources: {requests: {memory: 2Gi}}}
