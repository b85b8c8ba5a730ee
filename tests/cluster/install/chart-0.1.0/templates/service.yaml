apiVersion: v1
kind: Service
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "podtailor.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "podtailor.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: admin, port: 8080, targetPort: admin}
