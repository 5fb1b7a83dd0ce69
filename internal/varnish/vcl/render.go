package vcl

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// closeConnections runs before the user's own subroutines. It has no newline, so line numbers stay.
const closeConnections = ` sub vcl_deliver { set resp.http.Connection = "close"; } sub vcl_synth { set resp.http.Connection = "close"; }`

// Rendered is a VCL that is ready to be written and loaded.
type Rendered struct {
	Entrypoint string
	// Declared lists the VCL's backends.
	Declared []Declared
	// Lenders lists those that AddWarmStart has added.
	Lenders []Declared
	// Probes is true if the VCL has a health probe.
	Probes bool

	files    map[string]*file
	data     Data
	version  place
	included []*file
}

type file struct {
	// key is the file's name in the ConfigMap.
	key string
	// text is the file as copied or executed. Offsets refer to it, and edits are laid over it.
	text  string
	edits []edit
	// template is empty for a plain file.
	template string
}

// edit replaces part of one line.
type edit struct {
	file          *file
	start, length int
	text          string
}

// Render executes the source's templates. Unready backends are included if marking them sick
// leaves the VCL as it would be without them, so that they need no compile when they turn ready.
func Render(source Source, view View) (*Rendered, error) {
	if err := source.validate(); err != nil {
		return nil, err
	}
	if len(view.Backends) > MaxBackends {
		return nil, fmt.Errorf("backend.selector matches %d pods, more than the limit of %d", len(view.Backends), MaxBackends)
	}
	ready, err := render(source, view.data(false))
	if err != nil || !slices.ContainsFunc(view.Backends, func(b backends.Backend) bool { return !b.Serving }) {
		return ready, err
	}
	if all, err := render(source, view.data(true)); err == nil && all.onlyDeclaresMore(ready, view) {
		return all, nil
	}
	return ready, nil
}

func render(source Source, data Data) (*Rendered, error) {
	files, o, err := assemble(source, data)
	if err == nil && renameUnusable(o, data) {
		files, o, err = assemble(source, data)
	}
	if err != nil {
		return nil, err
	}
	rendered := &Rendered{Entrypoint: source.Entrypoint, Declared: bind(o, data), Probes: o.probes, files: files, data: data, version: o.version, included: o.included}
	for _, e := range slices.Concat(ownPorts(o, rendered.Declared, data), rereadFiles(o, files)) {
		e.file.edits = append(e.file.edits, e)
	}
	return rendered, nil
}

// assemble returns the source's files, with the library if they include it, and their outline.
func assemble(source Source, data Data) (map[string]*file, outline, error) {
	files, err := executeAll(source, data)
	if err != nil {
		return nil, outline{}, err
	}
	o := scan(files, source.Entrypoint)
	if len(o.libraries) == 0 {
		return files, o, nil
	}
	if err := addLibrary(files, source.Entrypoint, o, data); err != nil {
		return nil, outline{}, err
	}
	return files, scan(files, source.Entrypoint), nil
}

func executeAll(source Source, data Data) (map[string]*file, error) {
	files, limits := map[string]*file{}, newBudget()
	for _, key := range source.keys() {
		name, isTemplate := strings.CutSuffix(key, templateSuffix)
		text := source.text(key)
		if !isTemplate {
			files[name] = &file{key: key, text: text}
			continue
		}
		t, err := parseTemplate(key, text, limits)
		if err != nil {
			return nil, err
		}
		output, err := execute(t, data, limits)
		if err != nil {
			return nil, err
		}
		files[name] = &file{key: key, text: output, template: text}
	}
	return files, nil
}

// Switchable tells, for each pod that the VCL declares, whether all its backends are Switchable.
func (r *Rendered) Switchable() map[backends.Endpoint]bool {
	switchable := make(map[backends.Endpoint]bool, len(r.Declared))
	for _, d := range r.Declared {
		if others, seen := switchable[d.Pod]; d.Pod != (backends.Endpoint{}) {
			switchable[d.Pod] = d.Switchable && (others || !seen)
		}
	}
	return switchable
}

// CloseConnections makes every response end its connection, so that clients leave a pod cleanly.
func (r *Rendered) CloseConnections() {
	if f := r.version.file; f != nil {
		f.edits = append(f.edits, edit{f, r.version.end, 0, closeConnections})
	}
}

// Names returns the names of the files, sorted.
func (r *Rendered) Names() []string { return slices.Sorted(maps.Keys(r.files)) }

// File returns the content of one of the files that Names lists.
func (r *Rendered) File(name string) string {
	f := r.files[name]
	if len(f.edits) == 0 {
		return f.text
	}
	var out strings.Builder
	copied := 0
	for _, e := range slices.SortedStableFunc(slices.Values(f.edits), func(a, b edit) int { return cmp.Compare(a.start, b.start) }) {
		out.WriteString(f.text[copied:e.start] + e.text)
		copied = e.start + e.length
	}
	return out.String() + f.text[copied:]
}

// Digest differs between two VCLs if their files do, or the pods behind their backends.
func (r *Rendered) Digest() string {
	hash := sha256.New()
	fmt.Fprintln(hash, r.Entrypoint)
	for _, name := range r.Names() {
		content := r.File(name)
		fmt.Fprintln(hash, name, len(content))
		_, _ = io.WriteString(hash, content) // a hash takes any write
	}
	for _, d := range r.Declared {
		fmt.Fprintln(hash, d.Pod.Namespace, d.Pod.Name, d.Pod.Port)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Write puts the files into dir. Each appears whole, because a running VCL may read it.
func (r *Rendered) Write(dir string) error {
	// No ConfigMap key holds a plus sign.
	partial := filepath.Join(dir, ".zonewise+partial")
	for _, name := range r.Names() {
		target := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(partial, []byte(r.File(name)), 0o644); err != nil {
			return err
		}
		if err := os.Rename(partial, target); err != nil {
			return err
		}
	}
	return nil
}
