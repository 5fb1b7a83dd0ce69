package membership

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// Plan is the outcome of one decision.
type Plan struct {
	// Status must be stored before any step is taken and before any pod is created or deleted.
	Status v1alpha1.CouchbaseClusterStatus
	// Steps are the requests to make of Couchbase. None depends on another.
	Steps []Step
}

// Decide works out the members and the next steps. It changes nothing in s.
func Decide(s Snapshot) Plan {
	d := &decision{Snapshot: s, revisions: revisions(s.Cluster), cordonedPods: s.cordonedPods()}
	working := *s.Cluster
	working.Status = *s.Cluster.Status.DeepCopy()
	d.Cluster, d.status = &working, &working.Status
	for _, record := range d.status.Members {
		d.track(record)
	}

	d.observe()
	state := outcome.Outcome{Reason: ReasonPaused, Message: "spec.paused is set, so the operator changes nothing"}
	if !d.Cluster.Spec.Paused {
		d.releaseRemoved()
		d.planMembers()
		d.allowEvictions()
		state = d.planSteps()
	}

	d.storeMembers()
	d.report(state)
	return Plan{Status: *d.status, Steps: d.steps}
}

// timestamp is the decision's time as the API server stores it, so that it compares equal later.
func (d *decision) timestamp() metav1.Time { return metav1.NewTime(d.Now).Rfc3339Copy() }

func (d *decision) storeMembers() {
	d.status.Members = nil
	for _, m := range d.members {
		d.status.Members = append(d.status.Members, m.Member)
	}
}

// decision is one run of Decide. Its cluster is a copy, whose status it fills in.
type decision struct {
	Snapshot
	status       *v1alpha1.CouchbaseClusterStatus
	revisions    map[string]string
	cordonedPods sets.Set[string]
	members      members
	steps        []Step
}

// member joins an entry of status.members with what was seen of it.
type member struct {
	v1alpha1.Member
	// node is nil if Couchbase does not list the member, or did not answer.
	node *couchbase.Node
	// blank says that it answered, and is not initialised.
	blank bool
	// up says that Couchbase reaches it and that its pod runs and is not going away.
	up bool
	// cordoned says that its pod runs on a cordoned node.
	cordoned bool
	// wasLeaving says that the last decision chose it, which keeps the choice stable.
	wasLeaving bool
}

func (d *decision) track(record v1alpha1.Member) *member {
	answer, asked := d.Answers[record.Name]
	m := &member{Member: record, node: d.Server.Node(d.Cluster.Host(record.Name)), wasLeaving: record.Leaving}
	m.blank = asked && answer.Err == nil && answer.UUID == ""
	reachable := m.listed() && m.node.Status != couchbase.Unhealthy
	// For some seconds, Couchbase's word may be about a pod that has gone. One that is in service
	// does not leave it over a failed probe.
	pod := d.Pods[m.Name]
	runs := Serving(pod) || m.is(couchbase.Active) && alive(pod) && pod.Status.Phase != corev1.PodPending
	m.up = reachable && !m.blank && runs
	m.cordoned = d.cordonedPods.Has(m.Name)
	d.members = append(d.members, m)
	return m
}

func (m *member) listed() bool  { return m.node != nil }
func (m *member) removed() bool { return m.Phase == v1alpha1.MemberRemoved }
func (m *member) wanted() bool  { return !m.Leaving && !m.removed() }

func (m *member) is(membership couchbase.Membership) bool {
	return m.listed() && m.node.Membership == membership
}

func (m *member) inService() bool { return m.is(couchbase.Active) && m.up }

func runsData(m *member) bool { return m.Runs(v1alpha1.ServiceData) }

// foreign reports whether the member answered as part of another Couchbase cluster.
func (d *decision) foreign(m *member) bool {
	uuid := d.Answers[m.Name].UUID
	return uuid != "" && uuid != d.status.ClusterID
}

// expected reports whether the member is yet to be added.
func (m *member) expected() bool {
	return m.wanted() && !m.listed() && m.Phase != v1alpha1.MemberActive
}

type members []*member

func (ms members) where(keep func(*member) bool) members {
	return slices.DeleteFunc(slices.Clone(ms), func(m *member) bool { return !keep(m) })
}

// present leaves out the members that only wait for their pods and claims to be deleted.
func (ms members) present() members { return ms.where(func(m *member) bool { return !m.removed() }) }

// groups returns the members' server groups, sorted.
func (ms members) groups() []string {
	groups := sets.New[string]()
	for _, m := range ms {
		groups.Insert(m.Group)
	}
	return sets.List(groups.Delete(""))
}

func (ms members) some(holds func(*member) bool) bool { return slices.ContainsFunc(ms, holds) }

func (ms members) named(name string) *member {
	if i := slices.IndexFunc(ms, func(m *member) bool { return m.Name == name }); i >= 0 {
		return ms[i]
	}
	return nil
}

func (ms members) names() []string {
	var names []string
	for _, m := range ms {
		names = append(names, m.Name)
	}
	return names
}
