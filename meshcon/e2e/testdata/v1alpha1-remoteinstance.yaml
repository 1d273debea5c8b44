apiVersion: meshcon.io/v1alpha1
kind: RemoteInstance
metadata: {name: db-0}
spec:
  workload: db
  invitation:
    secretHash: 66687aadf862bd776c8fc18b8e9f8e20089714856ee233b3902a591d0d5f2925
    expires: "2026-12-30T04:00:00Z"
  key:
    ed25519: O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik=
    enrolled: "2026-12-30T03:05:00Z"
