# The jobs of one repository, and their container steps, run as the service account trainer.
apiVersion: v1
kind: ConfigMap
metadata:
  name: repository-identity
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: trainer-identity
      match:
        pods: [workflow, step]
        repositories: acme/trainer
      mutate:
        patchStrategicMerge:
          spec:
            serviceAccountName: trainer
