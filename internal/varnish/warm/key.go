package warm

import (
	"bufio"
	"fmt"
	"hash/maphash"
	"io"
	"strconv"
	"strings"
)

// maxKey is more than varnishd takes as a request by default.
const maxKey = 64 << 10

// key is what it takes to ask for one object.
type key struct {
	// used and expires are Unix seconds. The object's grace is over when it expires.
	used, expires uint32
	// object is the end of the number that varnishd's log gives to the object.
	object uint32
	// request is the URL and the header lines that name the object, with a carriage return between them.
	request string
}

var seed = maphash.MakeSeed()

func (k key) fingerprint() uint64 { return maphash.String(seed, k.request) }

func (k key) line() string {
	return fmt.Sprintf("%d %d %d %s\n", k.used, k.expires, k.object, k.request)
}

// readKeys calls visit with each key and the offset of its request, until that returns false. It
// skips a line that a crash has garbled.
func readKeys(from io.Reader, visit func(k key, offset int) bool) error {
	lines := bufio.NewReaderSize(from, 2*maxKey)
	for end := 0; ; {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		end += len(line)
		k, whole := key{request: string(line[:len(line)-1])}, true
		for _, field := range []*uint32{&k.used, &k.expires, &k.object} {
			var digits string
			digits, k.request, _ = strings.Cut(k.request, " ")
			number, err := strconv.ParseUint(digits, 10, 32)
			*field, whole = uint32(number), whole && err == nil
		}
		if whole && k.request != "" && !visit(k, end-1-len(k.request)) {
			return nil
		}
	}
}
