package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/weights"
)

type varnishReport struct {
	identity
	Conditions []metav1.Condition         `json:"conditions,omitempty"`
	Mode       v1alpha1.ZoneBalancingType `json:"mode"`
	// IgnoresWeights is true if no template uses the weights, so that the traffic is not as predicted.
	IgnoresWeights bool `json:"ignoresWeights,omitempty"`
	// WithoutLibrary is true if the VCL does not include the library. IgnoredFields are set and need it.
	WithoutLibrary bool     `json:"withoutLibrary,omitempty"`
	IgnoredFields  []string `json:"ignoredFields,omitempty"`
	// StartsCold is true if warm starts are off because the VCL purges by itself.
	StartsCold bool      `json:"startsCold,omitempty"`
	Clients    clientHop `json:"clients"`
	traffic
	Bytes   *measuredBytes     `json:"bytesInLastMinute,omitempty"`
	Pods    []varnishPod       `json:"pods"`
	Idle    []backends.Skipped `json:"idleBackends,omitempty"`
	Without *lostTraffic       `json:"withoutZone,omitempty"`
	ejections
}

// traffic is where requests go, given the serving pods of each zone.
type traffic struct {
	Varnishes map[string]int `json:"varnishPodsByZone"`
	Backends  map[string]int `json:"backendsByZone"`
	weights.Traffic
	Modes []modePrediction `json:"modes,omitempty"`
}

type lostTraffic struct {
	Zone string `json:"zone"`
	traffic
}

type modePrediction struct {
	Mode      v1alpha1.ZoneBalancingType `json:"mode"`
	CrossZone float64                    `json:"crossZone"`
	Hottest   float64                    `json:"hottest"`
}

type varnishPod struct {
	Name             string `json:"name"`
	Zone             string `json:"zone"`
	Ready            bool   `json:"ready"`
	ConfigMapVersion string `json:"configMapVersion,omitempty"`
	VCLVersion       string `json:"vclVersion,omitempty"`
	Current          bool   `json:"current"`
	LocalWeight      string `json:"localWeight,omitempty"`
	RemoteWeight     string `json:"remoteWeight,omitempty"`
	Problem          string `json:"problem,omitempty"`
}

func (v varnishState) topology() weights.Topology {
	return backends.Topology(v.peers, v.selection.Backends)
}

func (v varnishState) predict(topology weights.Topology) traffic {
	balancing := v.Spec.Backend.ZoneBalancing
	t := traffic{Varnishes: topology.Varnishes, Backends: topology.Backends, Traffic: weights.Predict(balancing, topology)}
	if len(t.Flows) == 0 {
		return t
	}
	modes := []v1alpha1.ZoneBalancingType{v1alpha1.ZoneBalancingDisabled, v1alpha1.ZoneBalancingAuto, v1alpha1.ZoneBalancingBalanced}
	if len(balancing.Thresholds) > 0 {
		modes = append(modes, v1alpha1.ZoneBalancingThresholds)
	}
	for _, mode := range modes {
		other := weights.Predict(v1alpha1.ZoneBalancing{Type: mode, Thresholds: balancing.Thresholds}, topology)
		t.Modes = append(t.Modes, modePrediction{mode, other.CrossZone, other.Hottest})
	}
	return t
}

func (s *session) explainVarnish(ctx context.Context, name string, nodes nodeSet) (reports []report, err error) {
	if err := nodes.checkZone(s.lostZone); err != nil {
		return nil, err
	}
	clusters, err := s.readVarnish(ctx, name, nodes)
	if err != nil {
		return nil, err
	}
	for _, vc := range clusters {
		r := &varnishReport{
			identity: identity{varnishKind.name, vc.Namespace, vc.Name}, Conditions: vc.Status.Conditions,
			Mode: weights.Mode(vc.Spec.Backend.ZoneBalancing), traffic: vc.predict(vc.topology()), Idle: vc.selection.Skipped,
		}
		version := vc.Status.VCL.ConfigMapVersion
		switch configMap, err := s.api.Kube.CoreV1().ConfigMaps(vc.Namespace).Get(ctx, vc.Spec.VCL.ConfigMapName, metav1.GetOptions{}); {
		case err == nil:
			source := vcl.FromConfigMap(configMap, vc.Spec.VCL.EntrypointFileName)
			files := slices.Collect(maps.Values(source.Files))
			if r.WithoutLibrary = !source.IncludesLibrary(); r.WithoutLibrary {
				r.IgnoredFields = fieldsThatNeedLibrary(vc.Spec)
			}
			r.StartsCold = !r.WithoutLibrary && vc.Spec.WarmStart.Enabled == nil && source.Invalidates()
			r.IgnoresWeights = r.WithoutLibrary && !slices.ContainsFunc(files, func(text string) bool { return strings.Contains(text, ".Weight") })
			version = configMap.ResourceVersion
		case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err): // the conditions tell of the first
			return nil, err
		}
		if r.Clients, err = s.readClientHop(ctx, vc, nodes.zones()); err != nil {
			return nil, err
		}
		if name != "" { // it takes a connection to each pod
			r.Bytes = s.measure(ctx, vc, r.Clients)
		}
		r.Pods, r.ejections = vc.describePods(version, nodes), vc.ejections()
		for _, backend := range vc.selection.Backends {
			if !backend.Serving {
				r.Idle = append(r.Idle, backends.Skipped{Namespace: backend.Namespace, Name: backend.Name, Reason: "NotReady", Message: "is not ready"})
			}
		}
		if s.lostZone != "" {
			r.Without = &lostTraffic{s.lostZone, vc.predict(vc.topology().Without(s.lostZone))}
		}
		reports = append(reports, r)
	}
	return reports, nil
}

func fieldsThatNeedLibrary(spec v1alpha1.VarnishClusterSpec) (fields []string) {
	if len(spec.Caching.IdentityHeaders) > 0 {
		fields = append(fields, "spec.caching.identityHeaders")
	}
	if spec.WarmStart != (v1alpha1.WarmStart{}) && ptr.Deref(spec.WarmStart.Enabled, true) {
		fields = append(fields, "spec.warmStart")
	}
	if len(spec.Caching.IgnoredCookies) > 0 {
		fields = append(fields, "spec.caching.ignoredCookies")
	}
	return fields
}

func (v varnishState) describePods(currentVersion string, all nodeSet) []varnishPod {
	pods := []varnishPod{}
	for _, pod := range v.pods {
		annotations := pod.Annotations
		pods = append(pods, varnishPod{
			Name: pod.Name, Zone: topology.Zone(all.labels(pod.Spec.NodeName)), Ready: backends.Ready(pod) && pod.DeletionTimestamp == nil,
			ConfigMapVersion: annotations[v1alpha1.AnnotationConfigMapVersion], VCLVersion: annotations[v1alpha1.AnnotationVCLVersion],
			Current:     currentVersion != "" && annotations[v1alpha1.AnnotationConfigMapVersion] == currentVersion,
			LocalWeight: annotations[v1alpha1.AnnotationLocalWeight], RemoteWeight: annotations[v1alpha1.AnnotationRemoteWeight],
			Problem: cmp.Or(annotations[v1alpha1.AnnotationVCLError], annotations[v1alpha1.AnnotationBackendProblem]),
		})
	}
	slices.SortFunc(pods, func(a, b varnishPod) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name)) // by ordinal
	})
	return pods
}

func (r *varnishReport) print(p *page) {
	p.heading("%s %s", r.Kind, r.path())
	p.facts(append(conditionRows(r.Conditions), row("Balancing", string(r.Mode)))...)

	if r.WithoutLibrary {
		p.heading("The VCL does not include %s", vcl.Library)
		rows := [][]string{
			row("Needs it", "identity headers, analytics cookies, stale-if-error, retries on 503,"),
			row("", "bodies too large to cache, websockets, ESI, hiding tags and warm starts"),
		}
		if len(r.IgnoredFields) > 0 {
			rows = append(rows, row("Has no effect", strings.Join(r.IgnoredFields, ", ")))
		}
		p.table(append(rows, row("To start from it", "kubectl zonewise vcl --default"))...)
	}
	if r.StartsCold {
		p.heading("New pods start cold")
		p.line("The VCL purges or bans by itself, which a copy from a peer could undo. See spec.warmStart.enabled.")
	}

	if weights.Total(r.Varnishes) > 0 {
		r.Clients.print(p)
	}
	p.heading("Traffic to backends, predicted")
	if r.IgnoresWeights {
		p.line("The VCL never uses .Weight, so it does not follow this table.")
		p.gap()
	}
	r.traffic.print(p, r.Mode)
	if r.Bytes != nil {
		r.Bytes.print(p, r.Clients)
	}

	p.heading("Varnish pods")
	rows := [][]string{row("POD", "ZONE", "READY", "VCL VERSION", "LOCAL:REMOTE WEIGHT")}
	var problems [][]string
	for _, pod := range r.Pods {
		ready := "no"
		if pod.Ready {
			ready = "yes"
		}
		rows = append(rows, row(pod.Name, zoneName(pod.Zone), ready, pod.version(), weight(pod.LocalWeight)+":"+weight(pod.RemoteWeight)))
		if pod.Problem != "" {
			problems = append(problems, row(pod.Name, pod.Problem))
		}
	}
	if len(r.Pods) == 0 {
		rows = [][]string{row("There are none.")}
	}
	p.table(rows...)
	if len(problems) > 0 {
		p.heading("What the pods report")
		p.facts(problems...)
	}

	r.printEjected(p)
	if len(r.Idle) > 0 {
		p.heading("Selected pods that get no traffic")
		rows = nil
		for _, pod := range r.Idle {
			rows = append(rows, row(pod.Namespace+"/"+pod.Name, "it "+pod.Message))
		}
		p.shortTable(row("POD", "WHY"), rows)
	}
	if r.Without != nil {
		p.heading("Without %s, before any pod is replaced", r.Without.Zone)
		r.Without.print(p, r.Mode)
		if len(r.Without.Flows) > 0 {
			p.gap()
			p.line("The hottest backend would get %.2f× the requests that the hottest gets now.", r.Without.peak()/r.peak())
		}
	}
}

// weight shortens an annotation such as "10.000000".
func weight(annotation string) string {
	value, err := strconv.ParseFloat(annotation, 64)
	if err != nil {
		return "-"
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

func (pod varnishPod) version() string {
	if pod.ConfigMapVersion == "" {
		return "none loaded"
	}
	version := pod.ConfigMapVersion
	if pod.VCLVersion != "" {
		version = pod.VCLVersion + " (" + version + ")"
	}
	if pod.Current {
		return version + ", current"
	}
	return version + ", outdated"
}

// peak is the hottest backend's share of all requests. There must be a flow.
func (t traffic) peak() float64 { return t.Hottest / float64(weights.Total(t.Backends)) }

// outage says why there is no traffic, or returns "".
func (t traffic) outage() string {
	switch {
	case weights.Total(t.Varnishes) == 0:
		return "no Varnish pod is ready"
	case weights.Total(t.Backends) == 0:
		return "no backend is serving"
	}
	return ""
}

func (t traffic) print(p *page, inForce v1alpha1.ZoneBalancingType) {
	if outage := t.outage(); outage != "" {
		p.line("None, because %s.", outage)
		return
	}
	rows, reasons := [][]string{row("FROM", "TO", " SHARE", "", "")}, [][]string{}
	for _, flow := range t.Flows {
		from := fmt.Sprintf("%s (%s)", zoneName(flow.From), count(t.Varnishes[flow.From], "pod"))
		for _, zone := range slices.Sorted(maps.Keys(flow.To)) {
			local := ""
			if zone == flow.From && zone != "" {
				local = "local"
			}
			to := fmt.Sprintf("%s (%s)", zoneName(zone), count(t.Backends[zone], "backend"))
			rows = append(rows, row(from, to, fmt.Sprintf("%6s", percent(flow.To[zone])), bar(flow.To[zone]), local))
			from = ""
		}
		reasons = append(reasons, row(zoneName(flow.From), flow.Reason))
	}
	p.table(rows...)
	p.gap()
	p.facts(reasons...)
	p.gap()
	rates := "not measured, so taken to be the same for each pod"
	if t.Measured {
		rates = "measured by the pods"
	}
	p.table(
		row("Fetch rates", rates),
		row("Cross-zone", percent(t.CrossZone)+" of requests"),
		row("Hottest backend", fmt.Sprintf("%.2f× an equal share, in %s", t.Hottest, zoneName(t.HottestZone))),
	)

	p.gap()
	rows = [][]string{row("MODE", "CROSS-ZONE", "HOTTEST BACKEND", "")}
	for _, other := range t.Modes {
		mark := ""
		if other.Mode == inForce {
			mark = "in force"
		}
		rows = append(rows, row(string(other.Mode), percent(other.CrossZone), fmt.Sprintf("%.2f×", other.Hottest), mark))
	}
	p.table(rows...)
}
