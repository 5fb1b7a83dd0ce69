package membership

import (
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// maxMembers is the schema's limit.
const maxMembers = 500

var (
	oldestVersion = version.MajorMinor(7, 2)
	// vendorTag finds the version in the name of Couchbase's image. The tags of other images may mean anything.
	vendorTag = regexp.MustCompile(`(?:^|/)couchbase(?:/server)?:(?:[a-z]+-)?(\d+\.\d+\.\d+)`)
)

// Validate names the first field on which no decision can rest. Only an object that was stored
// under a laxer schema can have one.
func Validate(spec *v1alpha1.CouchbaseClusterSpec) error {
	servers := field.NewPath("spec", "servers")
	if len(spec.Servers) == 0 {
		return field.Required(servers, "add a class that runs the data service")
	}
	names, total, hasData := sets.New[string](), 0, false
	for i, class := range spec.Servers {
		total += int(class.Size)
		switch path, unknown := servers.Index(i), unknownTemplate(spec, class.VolumeMounts); {
		case class.Name == "":
			return field.Required(path.Child("name"), "")
		case names.Has(class.Name):
			return field.Duplicate(path.Child("name"), class.Name)
		case class.Size < 1 || total > maxMembers:
			return field.Invalid(path.Child("size"), class.Size, fmt.Sprintf("a class has at least 1 member, and a cluster at most %d", maxMembers))
		case len(class.Services) == 0:
			return field.Required(path.Child("services"), "")
		case unknown != "":
			return field.Invalid(path.Child("volumeMounts"), unknown, "must name an entry of spec.volumeClaimTemplates")
		}
		names.Insert(class.Name)
		hasData = hasData || slices.Contains(class.Services, v1alpha1.ServiceData)
	}
	if !hasData {
		return field.Required(servers, "at least one class must run the data service")
	}
	return nil
}

// unknownTemplate returns a name among mounts, which may be nil, that no claim template has.
func unknownTemplate(spec *v1alpha1.CouchbaseClusterSpec, mounts *v1alpha1.VolumeMounts) string {
	if mounts == nil {
		return ""
	}
	for _, name := range append([]string{mounts.Default, mounts.Data, mounts.Index, mounts.Logs}, mounts.Analytics...) {
		if name != "" && !slices.ContainsFunc(spec.VolumeClaimTemplates, func(t v1alpha1.ClaimTemplate) bool { return t.Metadata.Name == name }) {
			return name
		}
	}
	return ""
}

// unsupportedSpec says why Couchbase would refuse members made from the spec, or we could not manage them.
func (d *decision) unsupportedSpec() *outcome.Outcome {
	if tag := vendorTag.FindStringSubmatch(d.Cluster.Spec.Image); tag != nil && tooOld(tag[1]) {
		return imageTooOld(tag[1])
	}
	for i, class := range d.Cluster.Spec.Servers {
		limit := mib(class.Resources.Limits.Memory())
		if total, allowed := d.totalQuota(class.Services), max(limit-1024, limit*80/100); limit > 0 && total > allowed {
			return newOutcome(ReasonUnsupportedSpec, "spec.servers[%d].resources.limits.memory: the quotas of the services of class %s add up to %dMi, and Couchbase allows %dMi of this limit: "+
				"raise it, or lower the quotas in spec.cluster", i, class.Name, total, allowed)
		}
	}
	return nil
}

// unsupportedServer catches an old image whose name does not tell.
func (d *decision) unsupportedServer() *outcome.Outcome {
	for _, m := range d.members {
		if m.listed() && m.Image == d.Cluster.Spec.Image && tooOld(m.node.Version) {
			return imageTooOld(m.node.Version)
		}
	}
	return nil
}

func tooOld(text string) bool {
	parsed, err := version.ParseGeneric(text)
	return err == nil && parsed.LessThan(oldestVersion)
}

func imageTooOld(found string) *outcome.Outcome {
	return newOutcome(ReasonUnsupportedSpec, "spec.image: this is Couchbase Server %.40s, and the operator needs %s or later", found, oldestVersion)
}

func (d *decision) totalQuota(services []v1alpha1.Service) (total int64) {
	settings := &d.Cluster.Spec.Cluster
	quotas := map[v1alpha1.Service]*resource.Quantity{
		v1alpha1.ServiceData: settings.DataServiceMemoryQuota, v1alpha1.ServiceIndex: settings.IndexServiceMemoryQuota,
		v1alpha1.ServiceQuery: settings.QueryServiceMemoryQuota, v1alpha1.ServiceSearch: settings.SearchServiceMemoryQuota,
		v1alpha1.ServiceEventing: settings.EventingServiceMemoryQuota, v1alpha1.ServiceAnalytics: settings.AnalyticsServiceMemoryQuota,
	}
	for _, service := range services {
		if quota := quotas[service]; quota != nil {
			total += mib(quota)
		}
	}
	return total
}
