package warm

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

func TestCompactKeepsTheMostUsedOnceEach(t *testing.T) {
	const now = 1000
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit, hits, live := random.IntN(30), map[uint32]uint16{}, map[string]uint16{}
		text := "garbled by a crash\n"
		for object := range uint32(100) {
			k := key{used: random.Uint32N(now), expires: now - 50 + random.Uint32N(100), object: object, request: fmt.Sprint("/", random.IntN(40), "\rHost: a b")}
			if text, hits[object] = text+k.line(), uint16(random.IntN(5)); k.expires > now {
				live[k.request] = max(live[k.request], hits[object])
			}
		}
		j := &journal{path: filepath.Join(t.TempDir(), "journal")}
		j.configure(vcl.KeyHeaders{}, limit)
		if err := os.WriteFile(j.path, []byte(text+"1 2 3 /cut"), 0o600); err != nil || j.prepare() != nil || j.compact(hits, time.Unix(now, 0)) != nil {
			t.Fatalf("seed %d: cannot compact: %v", seed, err)
		}
		j.close()

		kept, err := os.ReadFile(j.path)
		count, want, least := 0, min(limit, len(live)), uint16(5)
		_ = readKeys(strings.NewReader(string(kept)), func(k key, _ int) bool {
			used, found := live[k.request]
			if !found || used > least {
				t.Errorf("seed %d: %q is expired, repeated or out of order in:\n%q", seed, k.request, kept)
			}
			delete(live, k.request)
			count, least = count+1, used
			return true
		})
		if err != nil || count != want || j.size != len(kept) || int(j.lines.Load()) != count {
			t.Errorf("seed %d: have %d keys, want %d: %v", seed, count, want, err)
		}
		for request, used := range live {
			if used > least {
				t.Errorf("seed %d: %q was dropped with %d hits", seed, request, used)
			}
		}
	}
}
