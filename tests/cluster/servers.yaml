apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: admin}}
  - apiVersion: v1
    kind: Service
    metadata: {name: servers}
    spec: {selector: {app: servers}, ports: [{name: nats, port: 4222}, {name: model, port: 8000}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: servers, labels: {app: servers}}
    spec:
      serviceAccountName: admin
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: nats
          image: NATS_IMAGE
          command: [nats-server, --jetstream, --store_dir=/tmp]
          securityContext: &container {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        - name: model
          image: SLIM_IMAGE
          command: [python, /own/idler.py]
          securityContext: *container
          volumeMounts: [{name: own, mountPath: /own}]
      volumes: [{name: own, configMap: {name: own}}]
