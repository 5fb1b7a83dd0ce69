# Part of the VarnishCluster API: the operator acts in the namespaces that a cluster names, so
# whoever names one must have that access already. Namespaces named earlier are not checked again.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: zonewise-varnish-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [caching.ibm.com]
        apiVersions: [v1alpha1]
        resources: [varnishclusters]
        operations: [CREATE, UPDATE]
  # Whatever a stored spec holds, its finalizers and other metadata can be changed.
  matchConditions:
    - name: spec-changes
      expression: "oldObject == null || object.?spec != oldObject.?spec"
  variables:
    - name: before
      expression: "oldObject == null ? [] : oldObject.?spec.?backend.?namespaces.orValue([])"
    - name: added
      expression: "object.?spec.?backend.?namespaces.orValue([]).filter(n, n != request.namespace && !(n in variables.before))"
    - name: pods
      expression: "authorizer.group('').resource('pods')"
    - name: unchecked
      expression: "variables.added.size() == 0 || variables.pods.check('list').allowed() ? [] : variables.added"
    - name: monitor
      expression: >-
        (oldObject == null ? [object] : [object, oldObject]).map(o, o.?spec.?monitoring.?prometheusServiceMonitor.?enabled.orValue(false)
          ? o.spec.monitoring.prometheusServiceMonitor.?namespace.orValue('') : '')
    - name: dashboard
      expression: >-
        (oldObject == null ? [object] : [object, oldObject]).map(o, o.?spec.?monitoring.?grafanaDashboard.?enabled.orValue(false)
          ? o.spec.monitoring.grafanaDashboard.?namespace.orValue('') : '')
  validations:
    # One expression can afford only two authorization checks, so each namespace has its own.
    - expression: "variables.unchecked.size() <= 8"
      message: "spec.backend.namespaces: add at most 8 at a time, unless you may list pods in all namespaces"
    - expression: "variables.unchecked.size() <= 0 || variables.pods.namespace(variables.unchecked[0]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[0]"
    - expression: "variables.unchecked.size() <= 1 || variables.pods.namespace(variables.unchecked[1]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[1]"
    - expression: "variables.unchecked.size() <= 2 || variables.pods.namespace(variables.unchecked[2]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[2]"
    - expression: "variables.unchecked.size() <= 3 || variables.pods.namespace(variables.unchecked[3]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[3]"
    - expression: "variables.unchecked.size() <= 4 || variables.pods.namespace(variables.unchecked[4]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[4]"
    - expression: "variables.unchecked.size() <= 5 || variables.pods.namespace(variables.unchecked[5]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[5]"
    - expression: "variables.unchecked.size() <= 6 || variables.pods.namespace(variables.unchecked[6]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[6]"
    - expression: "variables.unchecked.size() <= 7 || variables.pods.namespace(variables.unchecked[7]).check('list').allowed()"
      messageExpression: "'spec.backend.namespaces: you may not list pods in ' + variables.added[7]"
    - expression: >-
        variables.monitor[0] in ['', request.namespace] || variables.monitor[0] == variables.monitor[?1].orValue('')
          || authorizer.group('monitoring.coreos.com').resource('servicemonitors').namespace(variables.monitor[0]).check('create').allowed()
      messageExpression: "'spec.monitoring.prometheusServiceMonitor.namespace: you may not create servicemonitors in ' + variables.monitor[0]"
    - expression: >-
        variables.dashboard[0] in ['', request.namespace] || variables.dashboard[0] == variables.dashboard[?1].orValue('')
          || authorizer.group('').resource('configmaps').namespace(variables.dashboard[0]).check('create').allowed()
      messageExpression: "'spec.monitoring.grafanaDashboard.namespace: you may not create configmaps in ' + variables.dashboard[0]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: zonewise-varnish-namespaces
spec:
  policyName: zonewise-varnish-namespaces
  validationActions: [Deny]
