apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podtailor.yaml
images:
  # No image is published: build the Dockerfile, push it, and put its name in newName.
  - name: registry.example.com/podtailor
    newName: registry.example.com/podtailor
