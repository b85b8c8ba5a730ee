kind: Pod
spec:
  serviceAccountName: builder
  hostAliases:
  - {ip: 10.0.0.1, hostnames: [a.example]}
  - {ip: 10.0.0.1, hostnames: [b.example]}
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 20, effect: NoExecute}
  volumes:
  - name: scratch
    emptyDir:
  - name: key
    secret: {secretName: key, defaultMode: 0400}
  containers:
  - name: $job
    ports: [{containerPort: 8080}]
    securityContext: {privileged: true}
  - name: $mysql
    args: [--never]
  - name: shipper
    image: alpine:3.20
    volumeMounts: [{name: scratch, mountPath: /scratch}]
