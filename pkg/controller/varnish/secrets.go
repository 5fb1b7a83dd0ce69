package varnish

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const purgeTokenKey = "token"

func (c *loop) syncSecrets(ctx context.Context, vc *v1alpha1.VarnishCluster) error {
	admin := adminSecret.meta(vc)
	name, key := vc.AdminSecret()
	admin.Name = name
	if err := c.syncSecret(ctx, vc, admin, key); err != nil || !vc.Spec.Purge.Enabled {
		return err
	}
	return c.syncSecret(ctx, vc, purgeSecret.meta(vc), purgeTokenKey)
}

// syncSecret makes sure that a Secret has a value under key. A value that is there is never
// replaced, so users may bring or rotate their own.
func (c *loop) syncSecret(ctx context.Context, vc *v1alpha1.VarnishCluster, meta metav1.ObjectMeta, key string) error {
	live, err := c.secrets.find(ctx, meta.Namespace, meta.Name)
	if apierrors.IsNotFound(err) {
		_, err = c.secrets.write(ctx, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{key: newPassword()}}, "it was missing")
		return err
	}
	if err != nil {
		return fmt.Errorf("get Secret %s: %w", meta.Name, err)
	}

	secret := live.DeepCopy()
	ours := c.secrets.Owned(live, &corev1.Secret{ObjectMeta: meta})
	if ours {
		secret.Labels = meta.Labels
		if metav1.GetControllerOfNoCopy(secret) == nil {
			if err := c.secrets.ConfirmOwner(ctx, meta.Namespace, &meta.OwnerReferences[0]); err != nil {
				return err
			}
			secret.OwnerReferences = meta.OwnerReferences
		}
	} else {
		c.runner.EnqueueAfter(cache.MetaObjectToName(vc), unwatchedInterval)
	}
	if len(secret.Data[key]) == 0 {
		// Only naming a Secret in admAuth invites us to write to it.
		if invited := vc.Spec.Varnish.AdmAuth != nil && vc.Spec.Varnish.AdmAuth.SecretName == meta.Name; !ours && !invited {
			return &controller.NotOwnedError{Kind: "Secret", Name: cache.MetaObjectToName(live)}
		}
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[key] = newPassword()
	}
	if !equality.Semantic.DeepEqual(secret, live) {
		_, err = c.secrets.write(ctx, secret, "its key or labels were missing")
	}
	return err
}

func newPassword() []byte { return []byte(rand.Text() + rand.Text()) }
