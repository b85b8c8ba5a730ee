{{/* A quantity in whole MiB. Takes (list QUANTITY VALUE_NAME). */}}
{{- define "podtailor.mebibytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- $number := regexFind "^[0-9]*\\.?[0-9]+([eE][0-9]+)?" (first .) }}
{{- $unit := trimPrefix $number (first .) }}
{{- if not (and $number (hasKey $units $unit)) }}
{{- fail (printf "%s is %q: give a quantity, such as 5Gi" (last .) (first .)) }}
{{- end }}
{{- divf (mulf $number (get $units $unit)) 1048576 | floor | int64 }}
{{- end }}

{{/* The database's limit. A full claim takes no new record, and a full emptyDir is evicted with
     all of them. SQLite's log needs 50Mi beside the database. */}}
{{- define "podtailor.historyMaxSize" -}}
{{- $history := .Values.history }}
{{- $size := $history.storage.size }}{{ $isKnown := true }}
{{- if and $history.storage.existingClaim (not $history.storage.emptyDir) }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $history.storage.existingClaim }}
{{- $size = dig "status" "capacity" "storage" (dig "spec" "resources" "requests" "storage" $size $claim) $claim }}
{{- $isKnown = not (empty $claim) }}
{{- end }}
{{- $volume := include "podtailor.mebibytes" (list $size "history.storage.size") | int64 }}
{{- $most := sub $volume 50 }}
{{- if lt $most 1 }}
{{- fail (printf "a volume of %s is too small for history: set history.storage.size to more than 50Mi" $size) }}
{{- else if not $history.maxSize }}
{{- $limit := min $most (div (mul $volume 4) 5) }}
{{- if mod $limit 1024 }}{{ $limit }}Mi{{ else }}{{ div $limit 1024 }}Gi{{ end }}
{{- else if and $isKnown (gt (include "podtailor.mebibytes" (list $history.maxSize "history.maxSize") | int64) $most) }}
{{- fail (printf "history.maxSize (%s) must be at least 50Mi below the volume's size (%s): lower it, or set it to \"\" for 80%% of the volume" $history.maxSize $size) }}
{{- else }}
{{- $history.maxSize }}
{{- end }}
{{- end }}
