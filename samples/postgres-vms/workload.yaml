apiVersion: meshcon.io/v1alpha1
kind: RemoteWorkload
metadata: {name: db, namespace: shop}
spec:
  principals: [{enrolled: true}]
  instanceServices: true  # db-0.shop and db-1.shop, beside db.shop
  ports: [{name: pg, port: 5432}]
  egress:  # either machine may come to stream from the other
    - {service: db-0}
    - {service: db-1}
