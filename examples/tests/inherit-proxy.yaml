rulesFrom: ../inherit-proxy.yaml
cases:
- name: the proxy and the CA come along, and nothing else does
  runner:
    spec:
      volumes: [{name: ca, configMap: {name: corporate-ca}}]
      containers:
      - name: runner
        env:
        - {name: https_proxy, value: "http://proxy.example.com:3128"}
        - {name: RUNNER_DEBUG, value: "1"}
        volumeMounts: [{name: ca, mountPath: /etc/ssl/corporate}]
  expect:
    pod:
      spec:
        volumes: [{name: ca, configMap: {name: corporate-ca}}]
        containers:
        - name: $job
          env:
          - {name: https_proxy, value: "http://proxy.example.com:3128"}
          - {name: RUNNER_DEBUG, $patch: delete}
          volumeMounts: [{name: ca, mountPath: /etc/ssl/corporate}]
