apiVersion: v1
kind: ConfigMap
metadata:
  name: platform
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: runners
      match: {namespaces: team-*}
      # Use `image` where the cluster has image volumes.
      fastStart: node
      report: true
      giveUpAfter: 2m
      headroom:
        requests: {cpu: 500m, memory: 2Gi}

    - name: default-size
      match: {namespaces: team-*}
      mutate:
        patchStrategicMerge:
          spec:
            containers:
            - {name: $job, resources: {requests: {+(cpu): 500m, +(memory): 1Gi}}}

    - name: learnt-size
      match: {namespaces: team-*}
      sizing:
        max: {cpu: 500m, memory: 2Gi}

    - name: npm-cache
      match: {namespaces: team-web}
      caches:
      - {name: npm, mountPath: /github/home/.npm, size: 5Gi}

    - name: protect
      match: {pods: busyRunner}
      mutate:
        patchStrategicMerge:
          metadata:
            annotations: {karpenter.sh/do-not-disrupt: "true"}
