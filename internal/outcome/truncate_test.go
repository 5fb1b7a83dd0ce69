package outcome

import (
	"encoding/json"
	"strings"
	"testing"
)

// FuzzTruncate checks that any text is stored as it was sent. One that came back changed
// would be written again without end.
func FuzzTruncate(f *testing.F) {
	f.Add("caf\xe9\r\n<\"\x00>")
	f.Add("x" + strings.Repeat("é", maxMessage))
	f.Fuzz(func(t *testing.T, text string) {
		sent, stored := Truncate(text), ""
		patch, _ := json.Marshal(sent)
		if err := json.Unmarshal(patch, &stored); err != nil || stored != sent || len(sent) > maxMessage+len("...") {
			t.Fatalf("%q is stored as %q: %v", sent, stored, err)
		}
	})
}
