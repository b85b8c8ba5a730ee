# Node.js jobs share an npm cache, on the ReadWriteMany claim npm-cache in their namespace.
# cache-pool.yaml does without shared storage.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cache-mount
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: npm-cache
      match: {images: ["node:*", "*/node:*"]}
      mutate:
        patchStrategicMerge:
          spec:
            volumes:
            - {name: npm-cache, persistentVolumeClaim: {claimName: npm-cache}}
            containers:
            - name: $job
              env: [{name: npm_config_cache, value: /cache/npm}]
              volumeMounts: [{name: npm-cache, mountPath: /cache/npm}]
