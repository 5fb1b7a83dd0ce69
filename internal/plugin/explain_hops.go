package plugin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/usage"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

// usageTimeout is how long a pod on a dead node may hold a report up.
const usageTimeout = 3 * time.Second

// clientHop is the way from clients to the Varnish pods.
type clientHop struct {
	TrafficDistribution string `json:"trafficDistribution"`
	// CrossZone is predicted, since varnishd does not know a client's zone.
	CrossZone float64 `json:"predictedCrossZone"`
	// ZonesWithoutPod have nodes, and no ready Varnish pod.
	ZonesWithoutPod []string `json:"zonesWithoutPod,omitempty"`
}

// readClientHop goes by the Service as it is, and by the spec if it cannot be read.
func (s *session) readClientHop(ctx context.Context, vc varnishState, zones []string) (clientHop, error) {
	hop, varnishes := clientHop{TrafficDistribution: vc.TrafficDistribution()}, backends.CountByZone(vc.peers)
	switch service, err := s.api.Kube.CoreV1().Services(vc.Namespace).Get(ctx, vc.Name, metav1.GetOptions{}); {
	case err == nil:
		hop.TrafficDistribution = ptr.Deref(service.Spec.TrafficDistribution, v1alpha1.TrafficDistributionNone)
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return hop, err
	}
	hop.CrossZone = weights.ClientCrossZone(hop.TrafficDistribution, zones, varnishes)
	hop.ZonesWithoutPod = slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return varnishes[zone] > 0 })
	return hop, nil
}

func (h clientHop) print(p *page) {
	p.heading("Traffic from clients, predicted")
	rows := [][]string{
		row("Distribution", h.TrafficDistribution),
		row("Cross-zone", percent(h.CrossZone)+" of requests, if clients are spread evenly and use the Service"),
	}
	if len(h.ZonesWithoutPod) > 0 {
		rows = append(rows, row("No ready pod in", strings.Join(h.ZonesWithoutPod, ", ")))
	}
	p.facts(rows...)
}

// measuredBytes is the sum of what the ready pods have moved in the last minute.
type measuredBytes struct {
	// Clients leaves out what the pods fetched from each other.
	usage.Usage
	// CrossZonePerByte is the bytes that cross zones on all hops, for each byte of Clients. The
	// clients' own hop enters it as predicted.
	CrossZonePerByte float64 `json:"crossZonePerByte"`
	// Missing says, for each pod that is not in the sum, why.
	Missing map[string]string `json:"missing,omitempty"`

	pods []backends.Backend
}

// measure returns nil if no pod is ready.
func (s *session) measure(ctx context.Context, vc varnishState, clients clientHop) *measuredBytes {
	m := &measuredBytes{Missing: map[string]string{}, pods: slices.DeleteFunc(slices.Clone(vc.peers), func(pod backends.Backend) bool { return !pod.Serving })}
	if len(m.pods) == 0 {
		return nil
	}
	usages, errs := make([]usage.Usage, len(m.pods)), make([]error, len(m.pods))
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	for i, pod := range m.pods {
		reads.Go(func() error {
			usages[i], errs[i] = s.readUsage(ctx, pod.Endpoint)
			return nil
		})
	}
	_ = reads.Wait() // each pod's error is in errs
	for i, pod := range m.pods {
		if m.Add(usages[i]); errs[i] != nil {
			m.Missing[pod.Name] = errs[i].Error()
		}
	}
	if m.Clients -= min(m.Clients, m.Peers.Total); m.Clients > 0 {
		m.CrossZonePerByte = clients.CrossZone + float64(m.Peers.CrossZone+m.Backends.CrossZone)/float64(m.Clients)
	}
	return m
}

func (s *session) readUsage(ctx context.Context, pod backends.Endpoint) (u usage.Usage, err error) {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	tunnel, err := s.forward(ctx, pod, v1alpha1.AgentMetricsPort)
	if err != nil {
		return u, err
	}
	context.AfterFunc(ctx, func() { _ = tunnel.Close() })
	if _, err := io.WriteString(tunnel, "GET "+usage.Path+" HTTP/1.1\r\nHost: agent\r\n\r\n"); err != nil {
		return u, err
	}
	response, err := http.ReadResponse(bufio.NewReader(tunnel), nil)
	if err != nil {
		return u, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return u, fmt.Errorf("its agent answers %s, as an older one does", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&u)
	return u, err
}

func (m *measuredBytes) print(p *page, clients clientHop) {
	p.heading("Bytes in the last minute, measured")
	if len(m.Missing) < len(m.pods) {
		rows := [][]string{row("HOP", "BYTES", "CROSS-ZONE", ""), row("Clients to Varnish", mebibytes(m.Clients), percent(clients.CrossZone), "this share is predicted")}
		if m.Peers.Total > 0 {
			rows = append(rows, hopRow("Varnish to Varnish", m.Peers))
		}
		p.table(append(rows, hopRow("Varnish to backends", m.Backends))...)
		if m.Clients > 0 {
			p.gap()
			p.line("For each byte delivered, %.2f cross zones.", m.CrossZonePerByte)
		}
	}
	if i := slices.IndexFunc(m.pods, func(pod backends.Backend) bool { return m.Missing[pod.Name] != "" }); i >= 0 {
		name := m.pods[i].Name
		p.facts(row("Not measured", fmt.Sprintf("%d of %s, such as %s: %s", len(m.Missing), count(len(m.pods), "pod"), name, m.Missing[name])))
	}
}

func hopRow(name string, hop usage.Hop) []string {
	if hop.Total == 0 {
		return row(name, mebibytes(0), "-", "")
	}
	return row(name, mebibytes(hop.Total), percent(float64(hop.CrossZone)/float64(hop.Total)), "")
}

func mebibytes(bytes uint64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
