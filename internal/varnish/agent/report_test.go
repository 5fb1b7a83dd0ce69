package agent

import (
	"encoding/json"
	"strings"
	"testing"
)

// FuzzAnnotation checks that any text is stored as it was sent. One that came back changed
// would be written again without end.
func FuzzAnnotation(f *testing.F) {
	f.Add("caf\xe9\r\n<\"\x00>")
	f.Add("x" + strings.Repeat("é", maxMessage))
	f.Fuzz(func(t *testing.T, text string) {
		sent, stored := shorten(text), ""
		patch, _ := json.Marshal(sent)
		if err := json.Unmarshal(patch, &stored); err != nil || stored != sent || len(sent) > maxMessage+len("...") {
			t.Fatalf("%q is stored as %q: %v", sent, stored, err)
		}
	})
}
