apiVersion: v1
kind: Namespace
metadata:
  name: nicd
  # The pods need the host's network, some of its directories, and capabilities.
  labels: { pod-security.kubernetes.io/enforce: privileged }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: nicd, namespace: nicd }
---
# Each node publishes its ports in a ConfigMap, and watches the others'.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: nicd-members, namespace: nicd }
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: nicd-members, namespace: nicd }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nicd-members }
subjects: [{ kind: ServiceAccount, name: nicd, namespace: nicd }]
---
# Kubernetes keeps the events of Nodes in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: nicd-events, namespace: default }
rules:
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: nicd-events, namespace: default }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nicd-events }
subjects: [{ kind: ServiceAccount, name: nicd, namespace: nicd }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: nicd-conditions }
rules:
  - { apiGroups: [""], resources: [nodes/status], verbs: [get, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: nicd-conditions }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nicd-conditions }
subjects: [{ kind: ServiceAccount, name: nicd, namespace: nicd }]
---
# RBAC cannot limit a pod to its own node, so this policy does. A pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: nicd-own-node }
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status] }
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps] }
  matchConditions:
    - { name: is-nicd, expression: "request.userInfo.username == 'system:serviceaccount:nicd:nicd'" }
  variables:
    - { name: node, expression: "request.userInfo.extra['authentication.kubernetes.io/node-name'][0]" }
    - { name: isNode, expression: "request.resource.resource == 'nodes'" }
    - { name: new, expression: "dyn(object)" }
    - { name: old, expression: "dyn(oldObject)" }
  validations:
    - message: nicd may write only its own node's record and status
      expression: "object.metadata.name == (variables.isNode ? '' : 'node-') + variables.node"
    - message: nicd may change only its own conditions of a node
      expression: >-
        !variables.isNode ||
        ['metadata', 'status'].all(part, [variables.new[part], variables.old[part]].all(fields, fields.all(key,
          key in ['conditions', 'managedFields'] || variables.new[part][?key] == variables.old[part][?key]))) &&
        variables.new.status.?conditions.orValue([]).filter(c, !c.type.startsWith('Nicd')) ==
        variables.old.status.?conditions.orValue([]).filter(c, !c.type.startsWith('Nicd'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: nicd-own-node }
spec: { policyName: nicd-own-node, validationActions: [Deny] }
