# Jobs of the scale set deploy, in the namespace arc-deploy, run as the service account deployer, which must exist there.
# Restrict that scale set to your release workflows with a runner group: whoever can run a job on it gets the account.
# Bind that account to a cloud role as usual: IRSA or Pod Identity on EKS, Workload Identity on GKE and AKS.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cloud-identity
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: cloud-identity
      match:
        pods: [workflow, step]
        namespaces: arc-deploy
        scaleSets: deploy
      # A pull request may come from a fork.
      preconditions: "!job.isPullRequest"
      mutate:
        patchStrategicMerge:
          metadata:
            # Only AKS needs this.
            labels: {azure.workload.identity/use: true}
          spec:
            serviceAccountName: deployer
