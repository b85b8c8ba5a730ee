{{- if eq .Values.tls.source "certManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  secretName: {{ .Values.tls.secretName | quote }}
  dnsNames: [podtailor.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" "podtailor-ca") | toYaml | nindent 4 }}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: podtailor-self-signed
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: podtailor-ca
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: podtailor-ca
  secretName: podtailor-ca
  duration: 87600h
  # The caBundle changes at once and the mounted certificate a minute later. A renewed CA that
  # keeps its key still verifies the old certificate meanwhile.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: podtailor-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: podtailor-ca
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  ca: {secretName: podtailor-ca}
{{- end }}
{{- end }}
