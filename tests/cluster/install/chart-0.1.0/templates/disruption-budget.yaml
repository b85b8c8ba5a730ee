apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that serves nothing must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podtailor.selectorLabels" . | nindent 6 }}
