rulesFrom: ../cache-pool.yaml
cases:
- name: a Rust job gets the cache, which is an emptyDir where there is no pool
  pod:
    apiVersion: v1
    kind: Pod
    metadata:
      name: runner-workflow
      labels: {runner-pod: runner}
    spec:
      containers:
      - {name: job, image: "rust:1"}
  job: {repository: acme/trainer}
  expect:
    pod:
      spec:
        securityContext: {fsGroup: 1001, fsGroupChangePolicy: OnRootMismatch}
        volumes:
        - {name: cache-cargo, emptyDir: {}}
        containers:
        - name: $job
          volumeMounts:
          - {name: cache-cargo, mountPath: /usr/local/cargo/registry}
    warnings: the cache cargo is an emptyDir
- name: another image is left alone
  expect:
    unchanged: true
