apiVersion: v2
name: podtailor
description: Tailors the workflow pods of GitHub's Actions Runner Controller
type: application
version: 0.2.0
appVersion: 0.2.0
# For the disruption budget's unhealthyPodEvictionPolicy and the spread's matchLabelKeys.
kubeVersion: ">=1.27.0-0"
keywords: [github-actions, arc, admission-webhook]
