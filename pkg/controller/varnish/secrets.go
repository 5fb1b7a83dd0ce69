package varnish

import (
	"crypto/rand"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const purgeTokenKey = "token"

// secretUse is a key that the pods read from a Secret.
type secretUse struct {
	meta metav1.ObjectMeta
	key  string
	// named says that the spec names the Secret, which invites us to fill it even if it is not ours.
	named bool
	live  *corev1.Secret
	ours  bool
}

func secretUses(vc *v1alpha1.VarnishCluster) []secretUse {
	uses := []secretUse{{meta: adminSecret.meta(vc), named: vc.Spec.Varnish.AdmAuth != nil && vc.Spec.Varnish.AdmAuth.SecretName != ""}}
	uses[0].meta.Name, uses[0].key = vc.AdminSecret()
	if vc.Spec.Purge.Enabled {
		uses = append(uses, secretUse{meta: purgeSecret.meta(vc), key: purgeTokenKey})
	}
	return uses
}

// planSecrets gives each key a value. One that is there is never replaced, so users may bring
// or rotate their own.
func (p *plan) planSecrets(s *snapshot) {
	for _, use := range s.secrets {
		if use.live == nil {
			if !p.restoring {
				fresh := &corev1.Secret{ObjectMeta: use.meta, Data: map[string][]byte{use.key: newPassword()}}
				p.secrets = append(p.secrets, change[*corev1.Secret]{desired: fresh, why: "it was missing"})
			}
			continue
		}

		secret := use.live.DeepCopy()
		if use.ours {
			secret.Labels = use.meta.Labels
			if metav1.GetControllerOfNoCopy(secret) == nil {
				secret.OwnerReferences = controller.WithOwner(secret.OwnerReferences, use.meta.OwnerReferences[0])
			}
		}
		p.usesUncached = p.usesUncached || !use.ours
		switch {
		case len(secret.Data[use.key]) > 0:
		case !use.ours && !use.named:
			p.problems.Record(&controller.NotOwnedError{Kind: "Secret", Name: cache.MetaObjectToName(secret)})
		case secret.Data == nil:
			secret.Data = map[string][]byte{use.key: newPassword()}
		default:
			secret.Data[use.key] = newPassword()
		}
		if !equality.Semantic.DeepEqual(secret, use.live) {
			p.secrets = append(p.secrets, change[*corev1.Secret]{use.live, secret, "its key, labels or owner were missing"})
		}
	}
}

func newPassword() []byte { return []byte(rand.Text() + rand.Text()) }
