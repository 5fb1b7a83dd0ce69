package servergroups

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const (
	defaultUsername   = "Administrator"
	minPasswordLength = 6
)

// needsCredentials saves reading the Secret, which is not cached, while it could make no difference.
func (s *syncContext) needsCredentials() bool {
	status := &s.Cluster.Status
	return status.ObservedGeneration != s.Cluster.Generation || s.Failure != nil ||
		status.NextIndex == 0 ||
		slices.ContainsFunc(status.Members, func(m v1alpha1.Member) bool { return membership.Serving(s.Pods[m.Name]) })
}

// syncCredentials reads the administrator's Secret, and generates it for a new cluster that names none.
func (s *syncContext) syncCredentials(ctx context.Context) (couchbaseclient.Credentials, error) {
	cluster := s.Cluster
	generated := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: cluster.AdminSecret(), Labels: cluster.Selector(), OwnerReferences: dataOwner(cluster),
	}}
	mayWrite := cluster.Spec.Security.AdminSecret == "" && !cluster.Spec.Paused
	inUse := cluster.Status.ClusterID != "" || slices.ContainsFunc(cluster.Status.Members, func(m v1alpha1.Member) bool {
		return m.Phase == v1alpha1.MemberJoining || m.Phase == v1alpha1.MemberActive
	})

	secret, err := s.secrets.Get(ctx, generated.Namespace, generated.Name)
	switch {
	case err != nil:
	case secret == nil && mayWrite && !inUse:
		generated.Data = map[string][]byte{corev1.BasicAuthUsernameKey: []byte(defaultUsername), corev1.BasicAuthPasswordKey: []byte(rand.Text())}
		secret, err = s.secrets.Create(ctx, generated, "the cluster names no credentials")
	case secret == nil:
		return couchbaseclient.Credentials{}, outcome.New(reasonBadAdminSecret, "Secret %s does not exist: create it with the administrator's username and password", generated.Name)
	case !mayWrite || !labels.SelectorFromSet(generated.Labels).Matches(labels.Set(secret.Labels)):
		// A Secret that we did not generate is read and never changed.
	case metav1.GetControllerOfNoCopy(secret) != nil && !metav1.IsControlledBy(secret, cluster):
		err = &controller.NotOwnedError{Kind: "Secret", Name: cache.MetaObjectToName(secret)} // it is about to go with its owner
	default:
		err = syncMetadata(ctx, s, s.secrets, secret, generated)
	}
	if err != nil {
		return couchbaseclient.Credentials{}, fmt.Errorf("admin Secret: %w", err)
	}
	return parseCredentials(secret)
}

// parseCredentials trims nothing: applications read the same Secret, and would then disagree with us.
func parseCredentials(secret *corev1.Secret) (couchbaseclient.Credentials, error) {
	for _, key := range []string{corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey} {
		if flaw := flawIn(key, string(secret.Data[key])); flaw != "" {
			return couchbaseclient.Credentials{}, outcome.New(reasonBadAdminSecret, "the key %s of Secret %s %s", key, secret.Name, flaw)
		}
	}
	return couchbaseclient.Credentials{
		Username: string(secret.Data[corev1.BasicAuthUsernameKey]), Password: string(secret.Data[corev1.BasicAuthPasswordKey]),
	}, nil
}

func flawIn(key, value string) string {
	const notInNames = `()<>,;:\"/[]?={} `
	switch {
	case value == "":
		return "is missing or empty"
	case strings.HasPrefix(value, "\ufeff"):
		return "starts with a byte-order mark"
	case strings.TrimSpace(value) != value:
		return "starts or ends with a space or a line break (echo adds one; printf does not)"
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return "is not plain UTF-8 text"
	case key == corev1.BasicAuthUsernameKey && strings.ContainsAny(value, notInNames):
		return "has a space or one of " + notInNames
	case key == corev1.BasicAuthPasswordKey && utf8.RuneCountInString(value) < minPasswordLength:
		return fmt.Sprintf("is shorter than %d characters", minPasswordLength)
	}
	return ""
}
