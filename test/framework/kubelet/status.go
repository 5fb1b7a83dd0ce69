package kubelet

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	probeInterval = 100 * time.Millisecond
	restartDelay  = 200 * time.Millisecond
)

var prober = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// keepRunning calls run again whenever it returns, until ctx ends.
func keepRunning(ctx context.Context, run func() error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := run(); ctx.Err() == nil {
			klog.FromContext(ctx).Info("Restarting what ended early", "err", err)
		}
	}, restartDelay)
}

// probe runs a pod's HTTP and TCP readiness probes, much more often than they ask.
func (k *Kubelet) probe(ctx context.Context, w *worker) {
	wait.UntilWithContext(ctx, func(context.Context) {
		ready := !slices.ContainsFunc(w.pod.Spec.Containers, func(c corev1.Container) bool { return !passes(w.pod.IP, &c) })
		k.mu.Lock()
		defer k.mu.Unlock()
		if w.ready != ready {
			w.ready = ready
			k.queue.Add(cache.MetaObjectToName(w.pod))
		}
	}, probeInterval)
}

func passes(ip string, container *corev1.Container) bool {
	switch probe := container.ReadinessProbe; {
	case probe == nil:
	case probe.HTTPGet != nil:
		response, err := prober.Get("http://" + address(ip, container, probe.HTTPGet.Port) + probe.HTTPGet.Path)
		return err == nil && response.Body.Close() == nil && response.StatusCode < http.StatusBadRequest
	case probe.TCPSocket != nil:
		connection, err := net.DialTimeout("tcp", address(ip, container, probe.TCPSocket.Port), prober.Timeout)
		return err == nil && connection.Close() == nil
	}
	return true
}

func address(ip string, container *corev1.Container, port intstr.IntOrString) string {
	number := port.IntVal
	for _, declared := range container.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			number = declared.ContainerPort
		}
	}
	return net.JoinHostPort(ip, strconv.Itoa(int(number)))
}

// report writes a pod's status if it has changed. A pod that never had an address stays pending.
func (k *Kubelet) report(ctx context.Context, pod *corev1.Pod, ip string, containersReady bool) error {
	if ip == "" || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	updated := pod.DeepCopy()
	status := &updated.Status
	status.Phase, status.PodIP, status.PodIPs = corev1.PodRunning, ip, []corev1.PodIP{{IP: ip}}
	if status.StartTime == nil {
		status.StartTime = new(metav1.Now())
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: containersReady,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *status.StartTime}},
		})
	}
	gated := slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return !holds(pod, gate.ConditionType) })
	setCondition(status, corev1.ContainersReady, containersReady)
	setCondition(status, corev1.PodReady, containersReady && !gated)
	if equality.Semantic.DeepEqual(pod.Status, updated.Status) {
		return nil
	}
	updated.ManagedFields = nil
	if _, err := k.cluster.Kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// IsReady reports whether a Service would send traffic to the pod.
func IsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && holds(pod, corev1.PodReady)
}

func holds(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == kind && c.Status == corev1.ConditionTrue
	})
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	switch i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); {
	case i < 0:
		status.Conditions = append(status.Conditions, condition)
	case status.Conditions[i].Status != condition.Status:
		status.Conditions[i] = condition
	}
}
