// Package digest hashes API values. Its results are stored in users' objects, so they must never change.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Of returns a short hash of a value's JSON form that is valid as a label value.
func Of[T any](value T) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // API types always encode
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
