apiVersion: v1
kind: Service
metadata:
  name: roundabout
spec:
  selector: {app.kubernetes.io/name: roundabout}
  ports:
    - {name: grpc, port: 7411, targetPort: grpc}
    - {name: web, port: 7412, targetPort: web}
