// Package faults sits between a controller and the servers that it calls, and breaks the
// calls in the ways that production does.
package faults

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	errCrashed   = errors.New("injected: the process has crashed")
	errReplyLost = errors.New("injected: the reply was lost")
)

// refusals are the failures that FailWrites picks from, besides a lost reply.
var refusals = []struct {
	code   int
	reason metav1.StatusReason
}{
	{http.StatusConflict, metav1.StatusReasonConflict},
	{http.StatusUnprocessableEntity, metav1.StatusReasonInvalid},
	{http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests},
	{http.StatusInternalServerError, metav1.StatusReasonInternalError},
}

// Injector records the writes that pass through it, and injects faults on request.
// Events and Leases are neither counted nor failed.
type Injector struct {
	mu      sync.Mutex
	random  *rand.Rand
	writes  []Call
	gets    map[string]int
	onWrite func(Call)
	failure float64
	// remaining counts the writes until the crash that closes crashed.
	remaining int
	crashed   chan struct{}

	watches watches
}

// New returns an injector that injects nothing yet.
func New(seed uint64) *Injector {
	return &Injector{
		random: rand.New(rand.NewPCG(seed, 0)), gets: map[string]int{},
		watches: watches{streams: map[*stream]bool{}, expired: map[string]int{}},
	}
}

// Writes returns every write that was passed on to a server, in order.
func (i *Injector) Writes() []Call {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.writes)
}

// Gets counts the attempts to read single objects of these resources.
func (i *Injector) Gets(resources ...string) (total int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, resource := range resources {
		total += i.gets[resource]
	}
	return total
}

// OnWrite calls check after each write that succeeded, before the caller sees the reply.
func (i *Injector) OnWrite(check func(Call)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.onWrite = check
}

// FailWrites makes that share of writes fail with 409, 422, 429 or 500, or land with the reply lost.
func (i *Injector) FailWrites(share float64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.failure = share
}

// CrashAfter lets k more writes land, loses the last one's reply, and then fails every call
// until Heal. The returned channel closes at the crash: stop the controller, Heal, and start another.
func (i *Injector) CrashAfter(k int) <-chan struct{} {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.remaining, i.crashed = k, make(chan struct{})
	return i.crashed
}

// Heal ends all faults.
func (i *Injector) Heal() {
	i.mu.Lock()
	i.failure, i.crashed = 0, nil
	i.mu.Unlock()
	i.watches.releaseAll()
}

// Wrap returns a transport that passes through the injector.
func (i *Injector) Wrap(next http.RoundTripper) http.RoundTripper {
	return TransportFunc(func(request *http.Request) (*http.Response, error) {
		call := Describe(request)
		fate := i.decide(call)
		switch {
		case fate.dead:
			return nil, errCrashed
		case fate.refusal >= 0:
			return statusReply(request, refusals[fate.refusal].code, refusals[fate.refusal].reason), nil
		case call.Verb == "watch":
			return i.watches.open(call.Resource, request, next)
		}

		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode < http.StatusBadRequest && fate.check != nil {
			fate.check(call)
		}
		if fate.crash != nil {
			close(fate.crash)
		}
		if err == nil && (fate.loseReply || fate.crash != nil) {
			response.Body.Close()
			return nil, errReplyLost
		}
		return response, err
	})
}

// fate is what happens to one call.
type fate struct {
	dead      bool
	refusal   int // an index into refusals, or -1
	loseReply bool
	crash     chan struct{}
	check     func(Call)
}

func (i *Injector) decide(call Call) fate {
	i.mu.Lock()
	defer i.mu.Unlock()
	if call.Verb == "get" {
		i.gets[call.Resource]++
	}
	result := fate{refusal: -1, dead: i.crashed != nil && i.remaining == 0}
	if result.dead || !call.isWrite() {
		return result
	}
	if i.random.Float64() < i.failure {
		pick := i.random.IntN(len(refusals) + 1)
		if pick < len(refusals) {
			result.refusal = pick
			return result
		}
		result.loseReply = true
	}
	i.writes = append(i.writes, call)
	result.check = i.onWrite
	if i.crashed != nil {
		if i.remaining--; i.remaining == 0 {
			result.crash = i.crashed
		}
	}
	return result
}

func statusReply(request *http.Request, code int, reason metav1.StatusReason) *http.Response {
	body := fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","message":"injected","reason":%q,"code":%d}`, reason, code)
	return &http.Response{
		StatusCode: code, Status: http.StatusText(code), Request: request,
		Header: http.Header{"Content-Type": {"application/json"}},
		Body:   io.NopCloser(strings.NewReader(body)),
	}
}
