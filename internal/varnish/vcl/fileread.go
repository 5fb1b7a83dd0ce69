package vcl

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
)

// rereadFiles returns edits that make std.fileread and std.blobread see a file's new content.
// varnishd caches it by its path for as long as any VCL has read it, so the root directory gets
// a spelling such as "/.//./" that changes with the files.
func rereadFiles(o outline, files map[string]*file) (edits []edit) {
	if len(o.fileReads) == 0 {
		return nil
	}
	hash := fnv.New32a()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if f := files[name]; !slices.Contains(o.included, f) {
			fmt.Fprintln(hash, name, len(f.text), f.text)
		}
	}
	root := "/" + strings.NewReplacer("0", "/", "1", "./").Replace(fmt.Sprintf("%b", hash.Sum32()))
	for _, argument := range o.fileReads {
		edits = append(edits, edit{argument.file, argument.start, 0, "regsub("}, edit{argument.file, argument.end, 0, `, "^/", "` + root + `")`})
	}
	return edits
}
