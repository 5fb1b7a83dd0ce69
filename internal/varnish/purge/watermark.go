package purge

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// watermarkBlocks makes a watermark cover the ten minutes before it.
const watermarkBlocks = 6

// watermark publishes a time to VCL, in the form that vcl.PurgedWatermark describes.
type watermark struct {
	dir   string
	files sets.Set[int64]
	// at is zero if there has never been one.
	at time.Time
}

// openWatermark picks up what an earlier agent left in dir.
func openWatermark(dir string) *watermark {
	w := &watermark{dir: dir, files: sets.New[int64]()}
	entries, _ := os.ReadDir(dir) // there is none before the first purge
	for _, entry := range entries {
		if prefix, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			w.files.Insert(prefix)
		}
	}
	if sorted := sets.List(w.files); len(sorted) > 0 {
		w.at = time.UnixMilli(sorted[len(sorted)-1])
	}
	return w
}

// set never lets an earlier time appear unreached on the way.
func (w *watermark) set(t time.Time) error {
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	wanted := prefixes(t.UnixMilli())
	for prefix := range wanted.Difference(w.files) {
		if err := w.create(prefix); err != nil {
			return err
		}
		w.files.Insert(prefix)
	}
	for prefix := range w.files.Difference(wanted) {
		if err := os.Remove(w.path(prefix)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		w.files.Delete(prefix)
	}
	w.at = t
	return nil
}

// create links to one file if it can, which is several times faster than making another.
func (w *watermark) create(prefix int64) error {
	for other := range w.files {
		if os.Link(w.path(other), w.path(prefix)) == nil {
			return nil
		}
		break
	}
	return os.WriteFile(w.path(prefix), nil, 0o644)
}

func (w *watermark) path(prefix int64) string {
	return filepath.Join(w.dir, strconv.FormatInt(prefix, 10))
}

// prefixes covers millis and the times before it: 1234 gives 1230 to 1234, 120 to 122, and so on.
func prefixes(millis int64) sets.Set[int64] {
	all := sets.New(millis)
	for unit := int64(1); unit < vcl.WatermarkBlock; unit *= 10 {
		for prefix := millis / unit / 10 * 10; prefix < millis/unit; prefix++ {
			all.Insert(prefix)
		}
	}
	for i := range int64(watermarkBlocks) {
		all.Insert(millis/vcl.WatermarkBlock - 1 - i)
	}
	return all
}
