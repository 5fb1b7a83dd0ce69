package framework

import "fmt"

// TryKubectl runs kubectl and returns what it printed.
func (f *Fixture) TryKubectl(stdin string, args ...string) (string, error) {
	return f.Clients.Kubectl(f.Context(), stdin, append([]string{"-n", f.Namespace}, args...)...)
}

// Kubectl is TryKubectl for a command that must succeed.
func (f *Fixture) Kubectl(args ...string) string {
	f.Helper()
	return Must(f.TryKubectl("", args...))(f)
}

// Apply applies manifests as a user would.
func (f *Fixture) Apply(manifests string, flags ...string) string {
	f.Helper()
	return Must(f.TryKubectl(manifests, append([]string{"apply", "-f-"}, flags...)...))(f)
}

// AwaitField waits until a JSONPath of an object, such as "svc/web", prints want.
func (f *Fixture) AwaitField(object, path, want string) {
	f.Helper()
	Eventually(f, func() error {
		got, err := f.TryKubectl("", "get", object, "-o", "jsonpath="+path)
		if err == nil && got != want {
			err = fmt.Errorf("%s %s is %q, want %q", object, path, got, want)
		}
		return err
	})
}

// AwaitGone waits until none of the objects exists.
func (f *Fixture) AwaitGone(objects ...string) {
	f.Helper()
	Eventually(f, func() error {
		left, err := f.TryKubectl("", append([]string{"get", "--ignore-not-found", "-o", "name"}, objects...)...)
		if err == nil && left != "" {
			err = fmt.Errorf("still there: %s", left)
		}
		return err
	})
}
