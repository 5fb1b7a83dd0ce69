package framework

import (
	"bytes"
	"fmt"
	"os"
	"syscall"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// MutationDetectorEnv turns on client-go's check that nobody writes to a cached object. The check
// keeps a copy of every object for minutes, so a process whose memory is measured must not have it.
const MutationDetectorEnv = "KUBE_CACHE_MUTATION_DETECTOR"

// enableMutationDetector runs the test binary again with the detector on, unless the caller has
// chosen or is soaking. client-go reads the variable before any code of ours runs. Child processes inherit it.
func enableMutationDetector() error {
	if _, chosen := os.LookupEnv(MutationDetectorEnv); chosen || os.Getenv("ZONEWISE_SOAK") != "" {
		klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(withoutDetectorWarning{}))))
		return nil
	}
	self, err := os.Executable()
	if err == nil {
		err = syscall.Exec(self, os.Args, append(os.Environ(), MutationDetectorEnv+"=true"))
	}
	return fmt.Errorf("restart with %s=true: %w", MutationDetectorEnv, err)
}

// withoutDetectorWarning is stderr without the line that the detector logs for every informer.
type withoutDetectorWarning struct{}

func (withoutDetectorWarning) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("Mutation detector is enabled")) {
		return len(line), nil
	}
	return os.Stderr.Write(line)
}
