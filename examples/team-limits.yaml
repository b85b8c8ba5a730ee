# Bounds what the teams in namespaces called team-* may ask for, and keeps their jobs off the host, whatever their own rules say.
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
      - expression: requests.cpu <= 16
        message: a job may ask for at most 16 CPUs, not ${{ requests.cpu }}
      - expression: requests.memory <= '64Gi'
        message: a job may ask for at most 64Gi of memory, not ${{ requests.memory }}
      - expression: requests['nvidia.com/gpu'] <= 1
        message: a job may ask for at most one GPU
      - expression: object.spec.?priorityClassName.orValue('') in ['', 'ci']
        message: the only priority class for jobs is ci
      - expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([]))
          .all(c, !c.?securityContext.?privileged.orValue(false))
        message: containers may not be privileged
      - expression: >-
          (object.spec.containers + object.spec.?initContainers.orValue([]))
          .all(c, c.?securityContext.?capabilities.?add.orValue([]).size() == 0)
        message: containers may not add capabilities
      - expression: >-
          ([object.spec] + object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
          c.?securityContext.?seccompProfile.?type.orValue('') != 'Unconfined'
          && c.?securityContext.?appArmorProfile.?type.orValue('') != 'Unconfined'
          && c.?securityContext.?procMount.orValue('') != 'Unmasked'
          && !c.?securityContext.?seLinuxOptions.?type.hasValue()
          && !c.?securityContext.?windowsOptions.?hostProcess.orValue(false))
        message: containers may not be unconfined
      - expression: object.spec.?volumes.orValue([]).all(v, !has(v.hostPath))
        message: a job may not mount a hostPath volume
      - expression: >-
          !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
          && !object.spec.?hostNetwork.orValue(false)
        message: a job may not use hostPID, hostIPC or hostNetwork
      # Restrict the scale set deploy with a runner group.
      - expression: >-
          object.spec.?serviceAccountName.orValue('') != 'deployer'
          || (scaleSet == 'deploy' && job.repository == 'acme/deploy' && !job.isPullRequest)
        message: only acme/deploy may run as deployer, on the scale set deploy, and not for a pull request

    # Any team can call a scale set deploy, so the namespace counts too.
    - name: deployer-namespace
      match:
        pods: [workflow, step]
        namespaces: team-*
      exclude: {namespaces: team-deploy}
      validations:
      - expression: object.spec.?serviceAccountName.orValue('') != 'deployer'
        message: only acme/deploy may run as deployer, in the namespace team-deploy
