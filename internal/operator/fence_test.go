package operator

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// grantingLock accepts every write for the holder "us".
type grantingLock struct{ resourcelock.Interface }

func (grantingLock) Identity() string { return "us" }

func (grantingLock) Update(context.Context, resourcelock.LeaderElectionRecord) error { return nil }

func TestFenceStopsWritesOnceTheLeaseMayHavePassed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for _, test := range []struct {
		method string
		grant  time.Duration
		want   error
	}{
		{http.MethodDelete, time.Hour, nil},
		{http.MethodDelete, -time.Second, ErrLeaseLost},
		{http.MethodPost, -time.Second, ErrLeaseLost},
		{http.MethodGet, -time.Second, nil},
	} {
		lock := &lease{Interface: grantingLock{}, grant: test.grant}
		if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "us"}); err != nil {
			t.Fatal(err)
		}
		request := httptest.NewRequest(test.method, server.URL, nil)
		response, err := fence{lock}.wrap(http.DefaultTransport).RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		if !errors.Is(err, test.want) {
			t.Errorf("%s with %s of the lease left: got %v, want %v", test.method, test.grant, err, test.want)
		}
	}
}

func TestALeaseThatMayHavePassedIsNotGivenBack(t *testing.T) {
	for grant, want := range map[time.Duration]error{time.Hour: nil, -time.Second: ErrLeaseLost} {
		lock := &lease{Interface: grantingLock{}, grant: grant}
		if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "us"}); err != nil {
			t.Fatal(err)
		}
		if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}); !errors.Is(err, want) {
			t.Errorf("with %s of the lease left: got %v, want %v", grant, err, want)
		}
	}
}
