# SeaweedFS as the store of weights, and the Secret by which it is reached. It takes its own key from there too.
apiVersion: v1
kind: Secret
metadata: {name: s3}
stringData:
  AWS_ACCESS_KEY_ID: learner
  AWS_SECRET_ACCESS_KEY: only-for-this-test
  AWS_ENDPOINT_URL: http://s3:8333
---
apiVersion: v1
kind: Service
metadata: {name: s3}
spec:
  selector: {app: s3}
  ports: [{port: 8333}]
---
apiVersion: v1
kind: Pod
metadata: {name: s3, labels: {app: s3}}
spec:
  enableServiceLinks: false
  securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: s3
      image: S3_IMAGE
      imagePullPolicy: IfNotPresent
      command: [weed, server, -s3, -dir=/tmp, -ip=localhost, -ip.bind=0.0.0.0, -master.telemetry=false]
      envFrom: [{secretRef: {name: s3}}]
      readinessProbe: {tcpSocket: {port: 8333}, periodSeconds: 1}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: data, mountPath: /tmp}]
  volumes: [{name: data, emptyDir: {}}]
