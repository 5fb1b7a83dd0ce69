package framework

import "context"

const serviceMonitorCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

// InstallServiceMonitorCRD installs a stand-in, without a schema, for the Prometheus operator's CRD.
func (c *Clients) InstallServiceMonitorCRD(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, serviceMonitorCRD, "apply", "-f-"); err != nil {
		return err
	}
	return c.awaitCRDs(ctx)
}
