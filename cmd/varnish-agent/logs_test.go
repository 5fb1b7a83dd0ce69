package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestLogsFollowTheSpecUnlessTheFlagIsSet(t *testing.T) {
	for _, test := range []struct {
		verbosity           int
		level, format, want string
	}{
		{-1, "", "", `"level":"INFO","msg":"done","pod":"a"}\n.*"level":"ERROR"`},
		{-1, "debug", "console", `level=DEBUG msg=decided pod=a\n.*level=INFO msg=done pod=a\n.*level=ERROR`},
		{-1, "warn", "json", `"level":"ERROR"`},
		{0, "debug", "json", `"level":"ERROR"`},
	} {
		var out strings.Builder
		logs := newLogs(&out, test.verbosity)
		logger := logs.logger().WithValues("pod", "a")
		logs.set(test.level, test.format)
		logger.V(4).Info("decided")
		logger.V(2).Info("done")
		logger.Error(nil, "failed")
		if !regexp.MustCompile(`^.*` + test.want + `.*\n$`).MatchString(out.String()) {
			t.Errorf("%+v gives:\n%s", test, out.String())
		}
	}
}
