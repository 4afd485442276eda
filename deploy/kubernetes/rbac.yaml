# The least that a runner needs. Its pods run code that models wrote, so they get a namespace of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: factory
---
apiVersion: v1
kind: Namespace
metadata:
  name: factory-trials
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner
  namespace: factory
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: factory-runner
  namespace: factory-trials
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, watch, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  - { apiGroups: [""], resources: [pods/log], verbs: [get] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create, patch, list, delete] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: factory-runner
  namespace: factory-trials
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: factory-runner }
subjects:
  - { kind: ServiceAccount, name: runner, namespace: factory }
---
# To tell a pod that can never fit. It is not needed with `autoscaling = true`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: factory-runner
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: factory-runner
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: factory-runner }
subjects:
  - { kind: ServiceAccount, name: runner, namespace: factory }
