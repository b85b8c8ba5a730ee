{{- if .Values.history.enabled }}
{{- $history := .Values.history }}
{{- $storage := $history.storage }}
{{- $selector := dict "app.kubernetes.io/name" "podtailor" "app.kubernetes.io/component" "observer" }}
{{- $annotations := dict }}
{{- with $history.kubeletCA }}
{{- $annotations = dict "checksum/kubelet-ca" (sha256sum .) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podtailor-observer
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
spec:
  replicas: 1
  # One process writes the database. Admissions do not notice the gap.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- include "podtailor.podMetadata" (list $ $selector $annotations) | nindent 6 }}
    spec:
      serviceAccountName: podtailor-observer
      # The Service's links would be PODTAILOR_ variables, which are podtailor's flags.
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- /* The group makes the claim writable. OpenShift assigns its own. */}}
        {{- $group := ternary (dict "fsGroup" 65532) dict (empty (include "podtailor.isOpenShift" $)) }}
        {{- merge dict .Values.podSecurityContext $group | toYaml | nindent 8 }}
      containers:
        - name: observer
          image: {{ include "podtailor.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - observe
            - --namespace={{ .Release.Namespace }}
            - --database=/var/lib/podtailor/history.db
            - --retention={{ $history.retention }}
            - --max-size={{ include "podtailor.historyMaxSize" . }}
            - --usage-source={{ $history.usageSource }}
            - --admin-listen={{ .Values.listenAddress }}:{{ .Values.adminPort }}
            - --query-port={{ add1 .Values.adminPort }}
            - --log-format={{ .Values.logFormat }}
            {{- with $history.prices }}
            - --prices=cpu={{ .cpu | default 0 }},memory={{ .memory | default 0 }},gpu={{ .gpu | default 0 }}
            {{- end }}
            {{- if $history.kubeletCA }}
            - --kubelet-ca=/etc/podtailor/kubelet-ca/ca.crt
            {{- end }}
            {{- with $history.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: admin, containerPort: {{ .Values.adminPort }}}
            # Open on 127.0.0.1 only. The commands find its number here.
            - {name: query, containerPort: {{ add1 .Values.adminPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            {{- toYaml ($history.resources | default dict) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: history, mountPath: /var/lib/podtailor}
            {{- if $history.kubeletCA }}
            - {name: kubelet-ca, mountPath: /etc/podtailor/kubelet-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: history
          {{- if $storage.emptyDir }}
          emptyDir: {sizeLimit: {{ $storage.size | quote }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ $storage.existingClaim | default "podtailor-history" | quote }}}
          {{- end }}
        {{- if $history.kubeletCA }}
        - name: kubelet-ca
          configMap: {name: podtailor-kubelet-ca}
        {{- end }}
---
# For Prometheus, and for the peak in a job's report. It does not lead to the port for queries.
apiVersion: v1
kind: Service
metadata:
  name: podtailor-observer
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.adminPort }}, targetPort: admin}
{{- if not (or $storage.emptyDir $storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: podtailor-history
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.keptMetadata" (list $ dict) | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $storage.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $storage.size | quote }}}
{{- end }}
{{- with $history.kubeletCA }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-kubelet-ca
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "podtailor.metadata" $ | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
{{- range until 8 }}
---
# The observer fills in these. They name no data, so applying them again leaves what it wrote.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podtailor-sizes-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "podtailor.metadataWith" (list $ (dict "podtailor.dev/sizes" "true") dict) | nindent 2 }}
{{- end }}
{{- end }}
