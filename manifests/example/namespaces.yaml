apiVersion: v1
kind: Namespace
metadata:
  name: team-web
  labels: {podtailor.dev/tenant: "true"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-ml
  labels: {podtailor.dev/tenant: "true"}
