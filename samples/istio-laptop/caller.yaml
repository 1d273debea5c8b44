# Pods with a sidecar obey the route by themselves. A remote workload does with routing: Istio.
# The gateway needs the right to this identity: list the namespace in the chart's istio.identities.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: storefront
automountServiceAccountToken: false
---
apiVersion: meshcon.io/v1alpha1
kind: RemoteWorkload
metadata:
  name: storefront
spec:
  principals:
    - serviceAccount: storefront
  serviceAccountName: storefront
  routing: Istio
  egress:  # a route cannot lead anywhere that is not listed
    - {service: hello}
    - {service: hello-alice}
