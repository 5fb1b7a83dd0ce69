package warm

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

const (
	// PathPrefix is where an agent's health port serves Handler.
	PathPrefix = "/v1/warm/"
	leasePath  = PathPrefix + "lease"
	keysPath   = PathPrefix + "keys"

	signatureHeader = "Zonewise-Signature"
	countHeader     = "Zonewise-Count"
	tokenLength     = 26
	maxLeaseMessage = 1 << 20

	// leaseDuration is longer than a purge can take to reach all pods.
	leaseDuration = time.Minute
	// lendRate is how many objects a second a lender gives to all its borrowers together.
	lendRate = 10_000
)

// leaseRequest asks for a lease, or renews one.
type leaseRequest struct {
	state
	Pod     string
	Copying bool
}

// grant is the answer to it.
type grant struct {
	// Rate is the borrower's share of lendRate.
	Rate int
	// Behind names pods that have missed a purge, and so must not lend.
	Behind []string
}

// lease is what a lender remembers of a borrower.
type lease struct {
	leaseRequest
	renewed time.Time
}

func isToken(text string) bool {
	return len(text) == tokenLength && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

func sign(body, secret []byte) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(leasePath))
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}

// Handler serves other agents.
func (c *Cache) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+leasePath, c.serveLease)
	mux.HandleFunc("GET "+keysPath, c.serveKeys)
	return mux
}

func (c *Cache) serveLease(w http.ResponseWriter, r *http.Request) {
	var request leaseRequest
	secret, secretErr := c.Secret()
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxLeaseMessage))
	if secretErr != nil || err != nil || !hmac.Equal([]byte(r.Header.Get(signatureHeader)), []byte(sign(body, secret))) ||
		json.Unmarshal(body, &request) != nil || !isToken(request.Token) {
		http.Error(w, "its secret is another", http.StatusUnauthorized)
		return
	}
	peers := c.Peers()
	i := slices.IndexFunc(peers, func(peer backends.Backend) bool { return peer.Name == request.Pod })
	if i < 0 {
		http.Error(w, "it does not know this pod yet", http.StatusServiceUnavailable)
		return
	}
	rate, status, err := c.lend(peers[i].Endpoint, request)
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	_ = json.NewEncoder(w).Encode(grant{Rate: rate, Behind: c.Behind()}) // the borrower has left
}

func (c *Cache) lend(borrower backends.Endpoint, request leaseRequest) (rate, status int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.state.Born.Before(request.Born):
		return 0, http.StatusGone, errors.New("its cache is newer")
	case c.stopLog == nil:
		return 0, http.StatusServiceUnavailable, errors.New("it serves no VCL that lends")
	}
	if before, found := c.leases[borrower]; !found || before.Token != request.Token {
		if found {
			c.revoke(borrower)
		}
		dir := filepath.Join(c.Dir, vcl.BorrowersDir)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, request.Token), nil, 0o644)); err != nil {
			return 0, http.StatusInternalServerError, err
		}
	}
	c.leases[borrower] = lease{request, time.Now()}
	time.AfterFunc(leaseDuration, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if l, found := c.leases[borrower]; found && time.Since(l.renewed) >= leaseDuration {
			c.revoke(borrower)
		}
	})

	copying := 0
	for _, l := range c.leases {
		if l.Copying && time.Since(l.renewed) < patience {
			copying++
		}
	}
	return max(1, lendRate/max(1, copying)), http.StatusOK, nil
}

// revoke needs the mutex.
func (c *Cache) revoke(borrower backends.Endpoint) {
	_ = os.Remove(filepath.Join(c.Dir, vcl.BorrowersDir, c.leases[borrower].Token)) // the token is still a secret
	delete(c.leases, borrower)
}

// Borrowers returns the pods that may have copied an object lately.
func (c *Cache) Borrowers() []backends.Endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.leases) == 0 {
		return nil
	}
	var borrowers []backends.Endpoint
	for _, peer := range c.Peers() {
		if _, found := c.leases[peer.Endpoint]; found {
			borrowers = append(borrowers, peer.Endpoint)
		}
	}
	return borrowers
}

func (c *Cache) serveKeys(w http.ResponseWriter, r *http.Request) {
	token := r.Header.Get(vcl.WarmHeader)
	if _, err := os.Stat(filepath.Join(c.Dir, vcl.BorrowersDir, token)); !isToken(token) || err != nil {
		http.Error(w, "there is no such lease", http.StatusUnauthorized)
		return
	}
	file, count, err := c.journal.open(r.Context())
	if err != nil {
		klog.FromContext(c.ctx).Error(err, "Cannot list the cache for a new pod")
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer file.Close()
	// The borrower reads as it copies, which may take longer than the server allows.
	control, deadline := http.NewResponseController(w), time.Now().Add(time.Hour)
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
	w.Header().Set(countHeader, strconv.Itoa(count))
	_, _ = io.Copy(w, file) // the borrower has left
}
