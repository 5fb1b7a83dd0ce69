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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const (
	defaultUsername   = "Administrator"
	minPasswordLength = 6
)

// needsCredentials saves reading the Secret, which is not cached, while it could make no difference.
func (p *pass) needsCredentials() bool {
	status := &p.Cluster.Status
	return status.ObservedGeneration != p.Cluster.Generation ||
		meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled) != nil ||
		slices.ContainsFunc(status.Members, func(m v1alpha1.Member) bool { return membership.Serving(p.Pods[m.Name]) })
}

// keepCredentials reads the administrator's Secret, and generates it for a new cluster that names none.
func (p *pass) keepCredentials(ctx context.Context) (couchbaseclient.Credentials, error) {
	cluster := p.Cluster
	secrets := p.Kube.CoreV1().Secrets(cluster.Namespace)
	generated := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: cluster.AdminSecret(), Labels: cluster.Selector(), OwnerReferences: dataOwner(cluster),
	}}
	mayWrite := cluster.Spec.Security.AdminSecret == "" && !cluster.Spec.Paused
	inUse := cluster.Status.ClusterID != "" || slices.ContainsFunc(cluster.Status.Members, func(m v1alpha1.Member) bool {
		return m.Phase == v1alpha1.MemberJoining || m.Phase == v1alpha1.MemberActive
	})

	secret, err := secrets.Get(ctx, generated.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && mayWrite && !inUse:
		generated.Data = map[string][]byte{corev1.BasicAuthUsernameKey: []byte(defaultUsername), corev1.BasicAuthPasswordKey: []byte(rand.Text())}
		if secret, err = secrets.Create(ctx, generated, createOptions); err == nil {
			klog.FromContext(ctx).V(2).Info("Generated the administrator's credentials", "secret", klog.KObj(secret))
		}
	case apierrors.IsNotFound(err):
		return couchbaseclient.Credentials{}, &stall{reasonBadAdminSecret, fmt.Sprintf("Secret %s does not exist: create it with the administrator's username and password", generated.Name)}
	case err != nil || !mayWrite || !labels.SelectorFromSet(generated.Labels).Matches(labels.Set(secret.Labels)):
		// A Secret that we did not generate is read and never changed.
	case metav1.GetControllerOfNoCopy(secret) != nil && !metav1.IsControlledBy(secret, cluster):
		err = &controller.NotOwnedError{Kind: "Secret", Name: cache.MetaObjectToName(secret)} // it is about to go with its owner
	default:
		_, _, err = patchMetadata(ctx, p, secrets, secret, generated)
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
			return couchbaseclient.Credentials{}, &stall{reasonBadAdminSecret, fmt.Sprintf("the key %s of Secret %s %s", key, secret.Name, flaw)}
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
