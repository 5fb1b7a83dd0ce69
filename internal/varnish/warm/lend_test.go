package warm

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

func TestBorrowersShareTheRateUntilTheirLeasesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var peers []backends.Backend
		c := New(t.Context(), &sync.WaitGroup{}, Config{Dir: t.TempDir(), Peers: func() []backends.Backend { return peers }})
		c.state.Born, c.stopLog = time.Now(), func() {}
		borrow := func(born time.Duration) (rate, status int) {
			peers = append(peers, backends.Backend{Endpoint: backends.Endpoint{Name: fmt.Sprint(len(peers))}})
			rate, status, _ = c.lend(peers[len(peers)-1].Endpoint, leaseRequest{state: state{rand.Text(), time.Now().Add(born)}, Copying: true})
			return rate, status
		}
		if _, status := borrow(-time.Second); status != http.StatusGone {
			t.Errorf("an older cache gets status %d", status)
		}
		for n := 1; n <= 4; n++ {
			if rate, _ := borrow(time.Second); rate != lendRate/n || len(c.Borrowers()) != n {
				t.Errorf("borrower %d gets the rate %d, among %v", n, rate, c.Borrowers())
			}
		}
		time.Sleep(leaseDuration)
		synctest.Wait()
		if tokens, err := os.ReadDir(filepath.Join(c.Dir, vcl.BorrowersDir)); err != nil || len(tokens)+len(c.Borrowers()) > 0 {
			t.Errorf("%v and %v are left: %v", tokens, c.Borrowers(), err)
		}
	})
}
