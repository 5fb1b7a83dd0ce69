package agent_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/framework/faults"
)

// lateBans holds up each command that is a ban.
type lateBans struct {
	io.Writer
	random *rand.Rand
}

func (w lateBans) Write(command []byte) (int, error) {
	if bytes.HasPrefix(command, []byte("ban")) && !bytes.Contains(command, []byte("Zonewise-Times")) {
		time.Sleep(time.Duration(w.random.IntN(150)) * time.Millisecond)
	}
	return w.Writer.Write(command)
}

// The oldest pod takes each purge last, while the others copy from it and from each other.
func TestPurgesRaceWarmStarts(t *testing.T) {
	s := newWarmSite(t, nil)
	seed, origin, pages := faults.Seed(t), s.addPublisher(), numberedPages(6)
	oldest := s.prepareVarnish("a")
	direct := oldest.adminAddress
	oldest.adminAddress = relay(t, func() string { return direct }, func(to io.Writer, from io.Reader) (int64, error) {
		return io.Copy(lateBans{to, rand.New(rand.NewPCG(seed, 0))}, from)
	})
	oldest.start().enablePurge(1)

	var pods atomic.Pointer[[]*varnishPod]
	pods.Store(&[]*varnishPod{oldest})
	purged := make([]atomic.Int64, len(pages))
	var purges, reads atomic.Int64
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for i, page := range pages {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(1+i))); ctx.Err() == nil; time.Sleep(time.Duration(200+random.IntN(400)) * time.Millisecond) {
				edition := origin.publish(page)
				// While a pod starts, a purge may miss it and then promises nothing.
				if r, err := oldest.postPurge(fmt.Sprintf(`{"url":%q}`, page), purgeToken); err == nil && r.status == http.StatusOK {
					purged[i].Store(int64(edition))
					purges.Add(1)
				}
			}
		})
	}
	for client := range 3 {
		running.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(100+client))); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				all, i := *pods.Load(), random.IntN(len(pages))
				v, atLeast := all[random.IntN(len(all))], purged[i].Load()
				r, err := send(http.MethodGet, v.URL(pages[i]), "", "Host", "shop")
				if err != nil {
					continue // its varnishd is starting
				}
				if edition, err := strconv.ParseInt(r.body, 10, 64); err == nil && edition < atLeast {
					t.Errorf("%s serves edition %d of %s after the purge for %d", v.name, edition, pages[i], atLeast)
					stop()
				}
				reads.Add(1)
			}
		})
	}
	race := func() {
		wantPurges, wantReads := purges.Load()+int64(2*len(pages)), reads.Load()+200
		Eventually(t, func() error {
			if ctx.Err() == nil && (purges.Load() < wantPurges || reads.Load() < wantReads) {
				return fmt.Errorf("have %d purges and %d reads", purges.Load(), reads.Load())
			}
			return nil
		})
	}

	for range 2 {
		v := s.prepareVarnish("b")
		pods.Store(new(append(*pods.Load(), v)))
		v.start()
		race()
		// Otherwise there was nothing to race.
		Equal(t, "the phase of "+v.name, v.awaitCopied().Phase, v1alpha1.WarmStartAsking)
	}
	Check(t, syscall.Kill((*pods.Load())[1].childPID(), syscall.SIGKILL))
	for end := time.Now().Add(faults.SoakTime(t) / 10); ; {
		if race(); time.Now().After(end) {
			return
		}
	}
}
