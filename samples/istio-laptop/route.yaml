# Requests for hello with the header "x-developer: alice" go to her laptop, and all others stay in the cluster.
# docs/routing.md has the steps:  kubectl -n shop apply -f samples/istio-laptop/
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: hello
spec:
  hosts: [hello]
  http:
    - match:
        - headers:
            x-developer: {exact: alice}
      route:
        - destination: {host: hello-alice}
    - route:
        - destination: {host: hello}
