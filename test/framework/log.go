package framework

import (
	"context"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

const logTail = 12_000

// LogFile returns the file for the log of the controller under test. A failed test prints its end.
func (f *Fixture) LogFile() string {
	if f.logFile == "" {
		f.logFile = filepath.Join(f.TempDir(), "controller.log")
		Check(f, os.WriteFile(f.logFile, nil, 0o600))
		f.Cleanup(func() {
			if f.Failed() {
				log := f.Logged()
				f.Logf("the controller's log ends:\n%s", log[max(0, len(log)-logTail):])
			}
		})
	}
	return f.logFile
}

// Logged returns what is in LogFile.
func (f *Fixture) Logged() string { return string(Must(os.ReadFile(f.LogFile()))(f)) }

// LogContext returns a context that logs to LogFile, and that the test's end does not cancel.
func (f *Fixture) LogContext() context.Context {
	if f.logger.IsZero() {
		file := Must(os.OpenFile(f.LogFile(), os.O_WRONLY|os.O_APPEND, 0))(f)
		f.Cleanup(func() { file.Close() })
		f.logger = textlogger.NewLogger(textlogger.NewConfig(textlogger.Verbosity(f.Verbosity), textlogger.Output(file)))
	}
	return klog.NewContext(context.Background(), f.logger)
}
