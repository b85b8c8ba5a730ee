# Makes the hooks' pods pass the restricted Pod Security level.
# Images then run as the runner's user, which those that expect root may not survive.
apiVersion: v1
kind: ConfigMap
metadata:
  name: restricted
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: restricted
      match:
        pods: [workflow, step]
        namespaces: arc-restricted
      # The hooks give a service's mapped port a host port, which that level forbids.
      # Without it, job.services.*.ports is empty: workflows must use localhost and the container's port.
      hostPorts: drop
      mutate:
        patchStrategicMerge:
          spec:
            securityContext:
              runAsNonRoot: true
              +(runAsUser): 1001
              +(runAsGroup): 1001
              +(fsGroup): 1001
              seccompProfile: {type: RuntimeDefault}
            initContainers: &confined
            - name: $*
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
            containers: *confined
