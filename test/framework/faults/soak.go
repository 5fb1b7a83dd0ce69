package faults

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"
)

// SoakTime is how long "make soak" asks each churn test to run. It is 0 under "make test",
// where tests run a quick subset of their cases.
func SoakTime(t testing.TB) time.Duration {
	t.Helper()
	text := os.Getenv("ZONEWISE_SOAK")
	if text == "" {
		return 0
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		t.Fatalf("ZONEWISE_SOAK: %v", err)
	}
	return duration
}

// soakSeed is one for the whole process, so that it replays all of a test's injectors.
var soakSeed = rand.Uint64()

// Seed returns ZONEWISE_SEED, else a random seed when soaking, else a fixed one. A test
// that fails with another than the fixed one prints how to replay it.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed := uint64(1)
	if text := os.Getenv("ZONEWISE_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("ZONEWISE_SEED: %v", err)
		}
	} else if SoakTime(t) > 0 {
		seed = soakSeed
	}
	t.Cleanup(func() {
		if t.Failed() && seed != 1 {
			t.Logf("replay with: make soak SEED=%d RUN='%s'", seed, t.Name())
		}
	})
	return seed
}
