{{- if include "nigari.runsTerraform" . }}
{{- if .Values.rbac.create }}
{{- $manager := dict "root" . "account" (include "nigari.serviceAccount" .) }}
{{- $shared := print (include "nigari.sharedName" .) "-manager" }}
{{- $everywhere := include "nigari.rules.clusterWide" . }}
{{- $atHome := include "nigari.rules.leader" . }}
{{- if .Values.watchAllNamespaces }}
  {{- $everywhere = print $everywhere "\n" (include "nigari.rules.reconcile" .) }}
{{- else }}
  {{- $atHome = print $atHome "\n" (include "nigari.rules.reconcile" .) }}
{{- end }}
{{- include "nigari.grant" (merge (dict "name" $shared "rules" $everywhere) $manager) }}
{{- include "nigari.grant" (merge (dict "name" (print (include "nigari.fullname" .) "-manager") "namespace" .Release.Namespace "rules" $atHome) $manager) }}
{{- include "nigari.grant" (merge (dict "name" $shared "namespace" .Values.trustNamespace "rules" (include "nigari.rules.trust" .)) $manager) }}
{{- end }}
{{- end }}
