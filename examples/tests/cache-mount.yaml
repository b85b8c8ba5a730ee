rulesFrom: ../cache-mount.yaml
cases:
- name: a Node.js job gets the cache, and its services do not
  expect:
    pod:
      spec:
        volumes: [{name: npm-cache, persistentVolumeClaim: {claimName: npm-cache}}]
        containers:
        - {name: $job, volumeMounts: [{name: npm-cache, mountPath: /cache/npm}]}
        - {name: $services, volumeMounts: [{mountPath: /cache/npm, $patch: delete}]}
