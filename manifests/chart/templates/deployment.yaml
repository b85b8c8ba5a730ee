{{- $mountsCertificate := ne .Values.tls.source "podtailor" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podtailor
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podtailor.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A new pod may have no node on which its ports are free until an old one has gone.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "podtailor.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- $annotations := dict }}
      {{- with .Values.tls.clientCA }}
      {{- $_ := set $annotations "checksum/client-ca" (sha256sum .) }}
      {{- end }}
      {{- include "podtailor.podMetadata" (list . (include "podtailor.selectorLabels" . | fromYaml) $annotations) | nindent 6 }}
    spec:
      serviceAccountName: podtailor
      # The Service's links would be PODTAILOR_ variables, which are podtailor's flags.
      enableServiceLinks: false
      # The shutdown delay, and then the longest that an admission can wait.
      terminationGracePeriodSeconds: 40
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "podtailor.selectorLabels" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: podtailor
          image: {{ include "podtailor.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --listen={{ .Values.listenAddress }}:{{ .Values.port }}
            - --admin-listen={{ .Values.listenAddress }}:{{ .Values.adminPort }}
            - --log-format={{ .Values.logFormat }}
            - --fact-timeout={{ .Values.factTimeout }}
            {{- range without .Values.rulesNamespaces .Release.Namespace }}
            - --rules-namespace={{ . }}
            {{- end }}
            {{- with include "podtailor.tenantSelector" . }}
            - {{ print "--rules-namespace-selector=" . | quote }}
            {{- end }}
            {{- with .Values.tenantsMay }}
            - --tenants-may={{ join "," . }}
            {{- end }}
            {{- range .Values.runnerNamespaces }}
            - --runner-namespace={{ . }}
            {{- end }}
            {{- if .Values.requireMatch }}
            - --require-match
            {{- end }}
            {{- if .Values.headroom.enabled }}
            - --headroom
            {{- with .Values.headroom.placeholderImage }}
            - --placeholder-image={{ . }}
            {{- end }}
            {{- range .Values.headroom.imagePullSecrets }}
            - --placeholder-pull-secret={{ .name }}
            {{- end }}
            {{- if .Values.headroom.placeholderUser }}
            - --placeholder-user={{ toJson .Values.headroom.placeholderUser | trimAll "\"" }}
            {{- else if include "podtailor.isOpenShift" . }}
            - --placeholder-user=none
            {{- end }}
            {{- end }}
            {{- if .Values.caches.enabled }}
            - --caches
            {{- end }}
            {{- if .Values.busyRunners.enabled }}
            - --busy-runners
            {{- end }}
            {{- if .Values.reports.enabled }}
            - --reports
            - --reports-listen={{ .Values.listenAddress }}:{{ .Values.reports.port }}
            {{- end }}
            {{- if .Values.history.enabled }}
            - --history
            {{- end }}
            {{- if $mountsCertificate }}
            - --tls-cert=/etc/podtailor/tls/tls.crt
            - --tls-key=/etc/podtailor/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientCA }}
            - --tls-client-ca=/etc/podtailor/client-ca/ca.crt
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
            - {name: admin, containerPort: {{ .Values.adminPort }}}
            {{- if .Values.reports.enabled }}
            - {name: reports, containerPort: {{ .Values.reports.port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if or $mountsCertificate .Values.tls.clientCA }}
          volumeMounts:
            {{- if $mountsCertificate }}
            - {name: tls, mountPath: /etc/podtailor/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCA }}
            - {name: client-ca, mountPath: /etc/podtailor/client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- if $mountsCertificate }}
        - name: tls
          secret: {secretName: {{ .Values.tls.secretName | quote }}}
        {{- end }}
        {{- if .Values.tls.clientCA }}
        - name: client-ca
          configMap: {name: podtailor-client-ca}
        {{- end }}
      {{- end }}
