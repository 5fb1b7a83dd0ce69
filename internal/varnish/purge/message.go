package purge

import (
	"bufio"
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
)

const (
	// MessagePath is where an agent's health port takes messages. That port is open whatever the
	// spec says, and an agent from before messages answers 404 there.
	MessagePath = "/v1/purge"

	signatureHeader = "Zonewise-Signature"
	maxMessage      = 8 << 20
)

// Message is a purge on its way to one agent. It travels as a gob, since JSON cannot hold Latin-1.
type Message struct {
	Targets Targets
	// Missed names pods that the sender could not reach. If it is set, the purge is not for the
	// receiver, which only keeps it for them.
	Missed []string
	// Lender, if set, is gone without having taken the purge, which is only for its borrowers.
	Lender backends.Endpoint
}

// Receipt is an agent's answer to a Message.
type Receipt struct {
	// Tiered is true if the pod may have fetched from another that was not purged yet.
	Tiered bool
	// Borrowers may have copied from the pod what it has now purged.
	Borrowers []backends.Endpoint
	// Error says why the pod was not purged. Refused is true if sending it again cannot help.
	Error   string
	Refused bool
	// Warning is the sender's own.
	Warning string
}

var (
	errOldAgent = errors.New("the agent is too old to take purges")
	errSilent   = fmt.Errorf("no answer within %s", answerTimeout)
)

// sign proves that the sender knows the management port's secret, without giving that away.
func sign(body, secret []byte) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}

// exchange sends a message over a new connection to an agent, and closes that.
func exchange(ctx context.Context, conn io.ReadWriteCloser, message Message, secret []byte) (receipt Receipt, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Closing interrupts any connection, also a forwarded one that knows no deadlines.
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	silence := time.AfterFunc(answerTimeout, func() { cancel(errSilent) })
	defer func() {
		if silence.Stop(); err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(message); err != nil {
		return receipt, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent"+MessagePath, &body)
	if err != nil {
		return receipt, err
	}
	request.Header.Set(signatureHeader, sign(body.Bytes(), secret))
	// A server that turns a long message down answers before it has read it.
	writeErr := request.Write(conn)
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return receipt, errors.Join(writeErr, err)
	}
	defer response.Body.Close()
	switch silence.Stop(); response.StatusCode {
	case http.StatusOK:
		return receipt, gob.NewDecoder(io.LimitReader(response.Body, maxMessage)).Decode(&receipt)
	case http.StatusNotFound:
		return receipt, errOldAgent
	default:
		return receipt, fmt.Errorf("the agent answers %s", response.Status)
	}
}

// MessageHandler serves MessagePath.
func MessageHandler(secret func() ([]byte, error), local *Local, others *Broadcaster, copies Copies) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		message, status := readMessage(w, r, secret)
		// The header goes first, so that the sender can tell a long compile from a dead pod.
		if w.WriteHeader(status); status != http.StatusOK || http.NewResponseController(w).Flush() != nil {
			return
		}
		var receipt Receipt
		var err error
		if len(message.Missed) > 0 {
			others.keep(message.Targets, message.Missed)
		} else if len(message.Targets) > 0 {
			receipt, err = take(r.Context(), message, local, copies)
		}
		if err != nil {
			receipt.Error, receipt.Refused = outcome.Truncate(err.Error()), admin.Refused(err)
		}
		_ = gob.NewEncoder(w).Encode(receipt) // the sender has left
	}
}

func readMessage(w http.ResponseWriter, r *http.Request, secret func() ([]byte, error)) (message Message, status int) {
	key, err := secret()
	if err != nil {
		return message, http.StatusServiceUnavailable
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	switch {
	case err != nil:
		return message, http.StatusBadRequest
	case !hmac.Equal([]byte(r.Header.Get(signatureHeader)), []byte(sign(body, key))):
		return message, http.StatusUnauthorized
	case gob.NewDecoder(bytes.NewReader(body)).Decode(&message) != nil:
		return message, http.StatusBadRequest
	}
	return message, http.StatusOK
}
