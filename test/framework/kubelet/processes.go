package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zonewise/zonewise/test/framework"
)

// Varnish returns a Runtime that runs a Varnish pod's own commands as processes: this
// machine's varnishd, and the agent binary at the given path. Mount paths in arguments become
// directories of the pod, and 0.0.0.0 and 127.0.0.1 its address. Output goes to
// <container>.log in the pod's directory.
func Varnish(c *framework.Cluster, agent string) Runtime {
	return func(ctx context.Context, pod *Pod) error {
		varnishd, err := exec.LookPath("varnishd")
		if err != nil {
			varnishd = "/usr/sbin/varnishd" // not on the PATH of users other than root
		}
		s := &sandbox{cluster: c, pod: pod, programs: map[string][]string{
			"/varnish-agent": {agent},
			"varnishd":       {varnishd, "-j", "none"}, // as root it would change to a user who cannot read the pod's directory
		}}
		return s.run(ctx)
	}
}

// sandbox runs the containers of one pod.
type sandbox struct {
	cluster    *framework.Cluster
	pod        *Pod
	programs   map[string][]string
	kubeconfig string
}

func (s *sandbox) run(ctx context.Context) error {
	var err error
	if s.kubeconfig, err = s.cluster.KubeconfigFor(ctx, s.pod.Namespace, s.pod.Spec.ServiceAccountName); err != nil {
		return err
	}
	if err := s.mountVolumes(ctx); err != nil {
		return err
	}
	defer os.RemoveAll(filepath.Join(s.pod.Dir, "volumes"))
	for _, container := range s.pod.Spec.InitContainers {
		if err := s.runToEnd(&container, slices.Concat(container.Command, container.Args)); err != nil {
			return err
		}
	}

	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { _ = s.mountVolumes(ctx) }, time.Second) // stale files stay on failure
	})
	for _, container := range s.pod.Spec.Containers {
		running.Go(func() { keepRunning(ctx, func() error { return s.runContainer(ctx, &container) }) })
	}
	running.Wait()
	return nil
}

func (s *sandbox) runContainer(ctx context.Context, container *corev1.Container) error {
	process, err := s.start(container, slices.Concat(container.Command, container.Args))
	if err != nil {
		return err
	}
	defer process.Kill()
	select {
	case <-process.Exited:
		return fmt.Errorf("container %s ended:\n%s", container.Name, process.Output())
	case <-ctx.Done():
	}
	if !errors.Is(context.Cause(ctx), ErrDeleted) {
		return nil
	}
	if hooks := container.Lifecycle; hooks != nil && hooks.PreStop != nil && hooks.PreStop.Exec != nil {
		err = s.runToEnd(container, hooks.PreStop.Exec.Command)
	}
	err = errors.Join(err, process.Process.Signal(syscall.SIGTERM))
	select {
	case <-process.Exited:
	case <-time.After(5 * time.Second):
	}
	return err
}

func (s *sandbox) runToEnd(container *corev1.Container, command []string) error {
	process, err := s.start(container, command)
	if err != nil {
		return err
	}
	if <-process.Exited; !process.ProcessState.Success() {
		return fmt.Errorf("%v in container %s failed:\n%s", command, container.Name, process.Output())
	}
	return nil
}

func (s *sandbox) start(container *corev1.Container, command []string) (*framework.Process, error) {
	mounts := slices.Clone(container.VolumeMounts)
	slices.SortFunc(mounts, func(a, b corev1.VolumeMount) int { return len(b.MountPath) - len(a.MountPath) })
	pairs := []string{"0.0.0.0", s.pod.IP, "127.0.0.1", s.pod.IP}
	for _, mount := range mounts {
		pairs = append(pairs, mount.MountPath, s.volumeDir(mount.Name))
	}
	localise := strings.NewReplacer(pairs...)

	argv := slices.Clone(s.programs[command[0]])
	if argv == nil {
		argv = []string{localise.Replace(command[0])}
	}
	for _, arg := range command[1:] {
		if strings.HasPrefix(arg, ":") {
			arg = s.pod.IP + arg
		}
		argv = append(argv, localise.Replace(arg))
	}
	fields := map[string]string{"metadata.name": s.pod.Name, "metadata.namespace": s.pod.Namespace, "spec.nodeName": s.pod.Spec.NodeName}
	env := []string{"KUBECONFIG=" + s.kubeconfig}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			variable.Value = fields[from.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+localise.Replace(variable.Value))
	}
	return framework.StartProcess(filepath.Join(s.pod.Dir, container.Name+".log"), env, argv[0], argv[1:]...)
}

func (s *sandbox) volumeDir(name string) string { return filepath.Join(s.pod.Dir, "volumes", name) }

// mountVolumes makes a directory of each volume, and brings the listed keys of Secrets up to date.
func (s *sandbox) mountVolumes(ctx context.Context) error {
	for _, volume := range s.pod.Spec.Volumes {
		dir := s.volumeDir(volume.Name)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if volume.Secret == nil {
			continue
		}
		secret, err := s.cluster.Kube.CoreV1().Secrets(s.pod.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) && *cmp.Or(volume.Secret.Optional, new(false)) {
			continue
		}
		if err != nil {
			return err
		}
		for _, item := range volume.Secret.Items {
			file := filepath.Join(dir, item.Path)
			if err := errors.Join(os.WriteFile(file+".new", secret.Data[item.Key], 0o600), os.Rename(file+".new", file)); err != nil {
				return err
			}
		}
	}
	return nil
}
