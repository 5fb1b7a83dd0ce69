package outlier

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

const tick = 250 * time.Millisecond

func pod(i int) backends.Endpoint { return backends.Endpoint{Name: fmt.Sprint(i)} }

// world is a detector with a clock, and pods in three zones.
type world struct {
	Detector
	*rand.Rand
	Decision
	now   time.Time
	specs []Target
}

func newWorld(seed uint64, pods int) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0)}
	for i := range pods {
		w.specs = append(w.specs, Target{Pod: pod(i), Zone: fmt.Sprint(i % 3), Pool: "web"})
	}
	w.SetTargets(w.specs, 50)
	return w
}

// run calls each for every tick, and returns after how long a pod was first ejected, or 0.
func (w *world) run(duration time.Duration, each func()) (first time.Duration) {
	for elapsed := tick; elapsed <= duration; elapsed += tick {
		each()
		w.now = w.now.Add(tick)
		if w.Decision = w.Decide(w.now); first == 0 && len(w.Ejected) > 0 {
			first = elapsed
		}
	}
	return first
}

// pick is a director: it passes over the ejected pods.
func (w *world) pick(choice int) int {
	for w.Ejected[pod(choice%len(w.specs))] != "" {
		choice++
	}
	return choice % len(w.specs)
}

func (w *world) fetch(i int, request string, failed bool) {
	w.Observe(pod(i), Fetch{Request: request, Failed: failed}, w.now)
}

func (w *world) word() string {
	letters := make([]byte, 12)
	for i := range letters {
		letters[i] = 'a' + byte(w.IntN(26))
	}
	return string(letters)
}

var requestKinds = map[string]func(*world) string{
	"one URL":          func(*world) string { return "" },
	"numbered":         func(w *world) string { return fmt.Sprint("/", w.Int()) },
	"a changing query": func(w *world) string { return "?q=" + w.word() },
	"all different":    func(w *world) string { return "/" + w.word() },
}

func TestAPodThatKeepsFailingIsEjectedWithinTwoSeconds(t *testing.T) {
	for kind, suffix := range requestKinds {
		for seed := range uint64(50) {
			w := newWorld(seed, 2+int(seed%9))
			broken := false
			traffic := func() {
				for range 10 * len(w.specs) {
					i := w.pick(w.IntN(1000))
					w.fetch(i, "GET /page"+suffix(w), broken && i == 0)
				}
			}
			w.run(time.Second, traffic)
			broken = true
			if w.run(1500*time.Millisecond, traffic); !maps.Equal(w.Ejected, map[backends.Endpoint]Reason{pod(0): Failing}) {
				t.Fatalf("%s, seed %d: ejected %v", kind, seed, w.Ejected)
			}
			broken = false
			if w.run(failingEjection, traffic); len(w.Ejected) > 0 {
				t.Fatalf("%s, seed %d: it has recovered, and is still ejected", kind, seed)
			}
		}
	}
}

func TestBadRequestsEjectNobody(t *testing.T) {
	directors := map[string]func(w *world, request string, turn int) int{
		"random":      func(w *world, _ string, _ int) int { return w.IntN(len(w.specs)) },
		"weighted":    func(w *world, _ string, _ int) int { return max(0, w.IntN(20*len(w.specs))-19*len(w.specs)) },
		"by URL":      func(_ *world, request string, _ int) int { return int(hash(request) >> 40) },
		"round robin": func(_ *world, _ string, turn int) int { return turn },
		"sticky":      func(_ *world, request string, _ int) int { return int(hash(request[:8]) >> 40) },
	}
	for director, choose := range directors {
		for kind, suffix := range requestKinds {
			if kind == "all different" && (director == "sticky" || director == "round robin") {
				continue // a pod that gets only these is like one that fails everything
			}
			for seed := range uint64(20) {
				w := newWorld(seed, 2+int(seed%5))
				w.specs[0].Favored = director == "weighted"
				w.SetTargets(w.specs, 50)
				good, bad, turn := w.IntN(20), 1+w.IntN(40), 0
				if w.run(10*time.Second, func() {
					for _, n := range w.Perm(good + bad) {
						request, failed := "GET /page/"+w.word(), n >= good
						if turn++; failed {
							request = "GET /boom" + suffix(w)
						}
						w.fetch(w.pick(choose(w, request, turn)), request, failed)
						if failed { // as the library retries
							w.Observe(pod(w.IntN(len(w.specs))), Fetch{Request: request, Failed: true, Retry: true}, w.now)
						}
					}
				}) > 0 {
					t.Errorf("%s, %s, seed %d: a healthy pod was ejected", director, kind, seed)
				}
			}
		}
	}
}

func TestAnOutageOfTheApplicationEjectsNobody(t *testing.T) {
	w := newWorld(1, 6)
	for _, failed := range []bool{false, true, false} {
		if w.run(5*time.Second, func() {
			for range 60 {
				w.fetch(w.IntN(6), "GET /", failed)
			}
		}) > 0 {
			t.Fatalf("ejected %v", w.Ejected)
		}
	}
}

func TestPodsAreComparedWithinTheirPool(t *testing.T) {
	w := newWorld(1, 6)
	w.specs[0].Pool, w.specs[1].Pool = "api", "api"
	w.SetTargets(w.specs, 50)
	if w.run(5*time.Second, func() {
		for i := range 60 {
			w.fetch(i%6, "GET /"+w.word(), i%6 < 2)
		}
	}) > 0 {
		t.Errorf("ejected %v", w.Ejected)
	}
}

func TestAFavoredZoneIsJudgedByItsPast(t *testing.T) {
	w := newWorld(1, 6)
	w.specs[0].Favored, w.specs[3].Favored = true, true
	w.SetTargets(w.specs, 50)
	w.fetch(0, "GET /", false)
	w.run(1500*time.Millisecond, func() {
		for i := range 20 {
			w.fetch(i%2*3, "GET /", true)
		}
	})
	if want := (map[backends.Endpoint]Reason{pod(0): Failing, pod(3): Failing}); !maps.Equal(w.Ejected, want) {
		t.Errorf("ejected %v", w.Ejected)
	}
}

func TestEjectionsOfAPodThatStaysBrokenGrow(t *testing.T) {
	w := newWorld(1, 2)
	var lengths []time.Duration
	out, failures := time.Duration(0), 0
	w.run(100*time.Second, func() {
		if len(w.Ejected) > 0 {
			out += tick
		} else if out > 0 {
			lengths, out = append(lengths, out), 0
		}
		for n := range 40 {
			i := w.pick(n)
			if w.fetch(i, "GET /", i == 0); i == 0 && len(lengths) > 0 {
				failures++
			}
		}
	})
	if want := []time.Duration{10 * time.Second, 20 * time.Second, 30 * time.Second, 30 * time.Second}; !slices.Equal(lengths, want) {
		t.Errorf("it was out for %v, want %v", lengths, want)
	}
	if failures != 20*len(lengths) {
		t.Errorf("%d trials cost %d requests, want those of one tick each", len(lengths), failures)
	}
}

func TestASilentPodHasItsZoneChecked(t *testing.T) {
	w := newWorld(1, 9)
	checked := map[backends.Endpoint]bool{}
	results := map[backends.Endpoint]Reachability{pod(0): Silent, pod(3): Silent, pod(6): Reachable}
	check := func() {
		for _, p := range w.StartChecks(w.now) {
			checked[p] = true
			w.FinishCheck(p, results[p], w.now)
		}
	}
	if w.run(time.Minute, check); len(checked) > 0 {
		t.Fatalf("checked %v without a cause", checked)
	}
	w.Suspect(pod(0))
	if w.run(2*tick, check); len(w.Ejected) != 2 || len(checked) != 3 {
		t.Fatalf("checked %v, and ejected %v", checked, w.Ejected)
	}
	results[pod(0)], results[pod(3)] = Reachable, Unknown
	if w.run(2*time.Second, check); !maps.Equal(w.Ejected, map[backends.Endpoint]Reason{pod(3): Unreachable}) {
		t.Errorf("one is back, and %v are ejected", w.Ejected)
	}
}

func TestAPodThatAnswersIsNotSilent(t *testing.T) {
	w := newWorld(1, 2)
	w.Suspect(pod(0))
	w.StartChecks(w.now)
	w.fetch(0, "GET /", false)
	w.FinishCheck(pod(0), Silent, w.now)
	if ejected := w.Decide(w.now).Ejected; len(ejected) > 0 {
		t.Errorf("ejected %v", ejected)
	}
}

// TestLimitsHold lets pods break, recover, come and go at random.
func TestLimitsHold(t *testing.T) {
	const healthy, failing, refusing, silent = 0, 1, 2, 3
	seen := map[Reason]bool{}
	for seed := range uint64(100) {
		w := newWorld(seed, 1+int(seed%12))
		for i := range w.specs {
			w.specs[i].Pool, w.specs[i].Peer = fmt.Sprint(w.IntN(5)/4), w.IntN(6) == 0
		}
		state, everBroken := map[backends.Endpoint]int{}, map[backends.Endpoint]bool{}
		present, percent := w.specs, 50
		traffic := func() {
			for range 10 * len(present) {
				switch p := present[w.IntN(len(present))].Pod; {
				case w.Ejected[p] != "":
				case state[p] >= refusing:
					w.Suspect(p)
				default:
					w.Observe(p, Fetch{Request: "GET /", Failed: state[p] == failing}, w.now)
				}
			}
			for _, p := range w.StartChecks(w.now) {
				w.FinishCheck(p, []Reachability{Reachable, Reachable, Refused, Silent}[state[p]], w.now)
			}
		}
		for range 200 {
			switch p := pod(w.IntN(len(w.specs))); w.IntN(12) {
			case 0, 1:
				state[p], everBroken[p] = w.IntN(4), true
			case 2:
				present, percent = w.specs[w.IntN(len(w.specs))/2:], []int{0, 10, 50, 50, 100}[w.IntN(5)]
			}
			w.SetTargets(present, percent)
			w.run(tick, traffic)

			total, ejected := map[string]int{}, map[string]int{}
			for _, spec := range present {
				reason := w.Ejected[spec.Pod]
				if seen[reason] = true; reason != "" && !everBroken[spec.Pod] {
					t.Fatalf("seed %d: pod %s is healthy, and ejected", seed, spec.Pod.Name)
				}
				for group, counts := range map[string]bool{fmt.Sprint("peers ", spec.Peer): reason != "", "pool " + spec.Pool: reason == Failing} {
					if total[group]++; counts {
						ejected[group]++
					}
				}
			}
			for group, n := range ejected {
				if n == total[group] || 100*n > percent*total[group] {
					t.Fatalf("seed %d: %d of %d are ejected in %q, at a limit of %d%%", seed, n, total[group], group, percent)
				}
			}
		}
		clear(state)
		if w.run(maxEjection+2*checkInterval, traffic); len(w.Ejected)+w.OverLimit > 0 {
			t.Fatalf("seed %d: all have recovered, and the decision is %+v", seed, w.Decision)
		}
	}
	if !seen[Failing] || !seen[Unreachable] {
		t.Errorf("the walks met only %v", seen)
	}
}

func TestListIsBounded(t *testing.T) {
	var list List
	for i := range 500 {
		list.Add(fmt.Sprint("shop/web-", i), Unreachable)
	}
	if parsed := ParseList(list.String()); len(parsed.Pods) != maxListed || parsed.More != 500-maxListed || !slices.Equal(parsed.Pods, list.Pods) {
		t.Errorf("%q is read as %v", list, parsed)
	}
}
