# In the namespace arc-mirrored, images that name no registry are pulled through a mirror.
apiVersion: v1
kind: ConfigMap
metadata:
  name: registry-mirror
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: registry-mirror
      match:
        pods: [workflow, step]
        namespaces: arc-mirrored
      mutate:
        patchStrategicMerge:
          spec:
            imagePullSecrets: [{name: mirror}]
            containers:
            - name: $*
              image: >-
                ${{ container.image.matches('^([^/]*[.:][^/]*|localhost)/')
                ? container.image
                : 'mirror.example.com/' + (container.image.contains('/') ? '' : 'library/') + container.image }}
