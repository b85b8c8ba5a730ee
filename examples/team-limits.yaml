# Bounds what the teams in namespaces called team-* may ask for, whatever their own rules say.
apiVersion: v1
kind: ConfigMap
metadata:
  name: team-limits
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: team-limits
      description: Ask the platform team for more.
      match:
        pods: [workflow, step]
        namespaces: team-*
      validations:
      - expression: requests.cpu.compareTo(quantity('16')) <= 0
        message: a job may ask for at most 16 CPUs, not ${{ requests.cpu }}
      - expression: requests.memory.compareTo(quantity('64Gi')) <= 0
        message: a job may ask for at most 64Gi of memory, not ${{ requests.memory }}
      - expression: requests['nvidia.com/gpu'].compareTo(quantity('1')) <= 0
        message: a job may ask for at most one GPU
      - expression: object.spec.?priorityClassName.orValue('') in ['', 'ci']
        message: the only priority class for jobs is ci
      - expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([]))
          .all(c, !c.?securityContext.?privileged.orValue(false))
        message: containers may not be privileged
      - expression: object.spec.serviceAccountName != 'deployer' || job.repository == 'acme/deploy'
        message: only acme/deploy may run as deployer
