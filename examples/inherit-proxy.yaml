# Jobs get the proxy variables and CA certificates that their runner has.
apiVersion: v1
kind: ConfigMap
metadata:
  name: inherit-proxy
  namespace: podtailor
  labels: {podtailor.dev/rules: "true"}
data:
  rules.yaml: |
    rules:
    - name: inherit-proxy
      match: {pods: [workflow, step]}
      inherit:
        env: ["*_proxy", "*_PROXY", NODE_EXTRA_CA_CERTS, SSL_CERT_FILE]
        volumeMounts: [/etc/ssl/*, /usr/local/share/ca-certificates*]
