# Generated from the chart by `go generate ./manifests`. DO NOT EDIT.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/meshcon.io_podservices.yaml
  - crds/meshcon.io_remoteinstances.yaml
  - crds/meshcon.io_remoteworkloads.yaml
  - base/meshcon.yaml
