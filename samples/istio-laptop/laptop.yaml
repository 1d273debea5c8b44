# Alice's laptop, as the Service hello-alice. She runs her own build of hello on port 8080, and:
#   meshcon connect shop/hello-alice --port http=8080
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hello-alice
automountServiceAccountToken: false
---
apiVersion: meshcon.io/v1alpha1
kind: RemoteWorkload
metadata:
  name: hello-alice
spec:
  principals:
    - serviceAccount: hello-alice
  ports:
    - {name: http, port: 80}
