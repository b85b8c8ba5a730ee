# Jobs get the proxy variables and CA certificates that their runner has.
# A wildcard copies nothing that reads a Secret, as the variables of ARC's `proxy` setting do.
# It does copy a plain value, so keep the proxy's password in a Secret.
# If every job may know that password, add the exact names: http_proxy, https_proxy and no_proxy.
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
