# Serves /models/digits/1, /models/digits/2 and so on, from a volume claim called "models".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tfc-serving
spec:
  replicas: 2
  selector:
    matchLabels: {app: tfc-serving}
  template:
    metadata:
      labels: {app: tfc-serving}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 70 # The pause below, and a minute for requests under way.
      containers:
        - name: server
          image: tfc-serving # Built from the Dockerfile beside this file.
          imagePullPolicy: IfNotPresent
          # TensorFlow sees the node's cores, and not the container's share of them.
          args: [--enable_batching, --tensorflow_intra_op_parallelism=2]
          env:
            - {name: MODEL_NAME, value: digits}
            - {name: MODEL_BASE_PATH, value: /models}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          startupProbe: # The ports open once the models have loaded.
            httpGet: {path: /health, port: rest}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: rest}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: rest}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop: # The service goes on sending requests for a moment.
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tfc-serving
spec:
  selector: {app: tfc-serving}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
