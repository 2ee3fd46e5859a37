# Set `image` to where you pushed yours, then:
#
#     kubectl create secret generic fitd --from-literal=api-key=KEY
#     kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fitd
spec:
  selector:
    matchLabels: {app: fitd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: fitd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # Otherwise a Service named fitd-something would add FITD_* variables.
      enableServiceLinks: false
      # Long enough for the requests in flight, which FITD_MAX_SECONDS bounds.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fitd
          image: fitd:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: FITD_API_KEY
              valueFrom:
                secretKeyRef: {name: fitd, key: api-key}
            # Requests keep coming for a moment after SIGTERM, until the Service forgets the pod.
            - {name: FITD_DRAIN_SECONDS, value: "5"}
          # fitd reads these limits, and sizes its workers and its admission by them.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: fitd
spec:
  selector: {app: fitd}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fitd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fitd}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fitd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: fitd}
