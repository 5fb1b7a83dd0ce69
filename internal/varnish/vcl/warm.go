package vcl

import (
	_ "embed"
	"fmt"
	"net/textproto"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// What warm.vcl and the agent agree on.
const (
	// WarmHeader holds a token, and in a request of the agent's a role before that.
	WarmHeader = "Zonewise-Warm"
	// BorrowersDir has a file for the token of each pod that may copy from this one.
	BorrowersDir = "borrowers"
	// AskedDir has a directory for the IP of each lender, with a file for each Unix second in which a miss may go to it.
	AskedDir = "asked"

	// The answers to the agent's request for a copy. Any other says that none was made.
	StatusCopied = 201
	StatusFull   = 507
)

const warmFile, lendersFile = ".zonewise+warm", ".zonewise+lenders"

var (
	//go:embed warm.vcl
	warmText     string
	warmTemplate = template.Must(template.New(warmFile).Funcs(template.FuncMap{"millis": millis, "lenderName": LenderName}).Parse(warmText))
)

// WarmStart is what AddWarmStart needs to know.
type WarmStart struct {
	// Dir holds BorrowersDir and AskedDir.
	Dir, Token string
	// Lenders are the peers to copy from, at most ten.
	Lenders []backends.Endpoint
}

// LenderName returns the name of the backend for one of the Lenders.
func LenderName(index int) string { return fmt.Sprint("zonewise_peer_", index) }

// KeyHeaders says which request headers name an object, besides those in its Vary.
type KeyHeaders struct {
	// Hashed are read by vcl_hash. Private identify a user, and never go to another pod.
	Hashed, Private []string
}

// warmData is what warm.vcl sees.
type warmData struct {
	WarmStart
	KeyHeaders
	Borrowers, Asked string
	// Asks is false if a miss must not try a peer first, since that costs the request a restart and skips vcl_hit and vcl_miss.
	Asks         bool
	Storages     []string
	Copied, Full int
	// ProcessesESI is the variable of that meaning in the entrypoint's version of VCL.
	ProcessesESI string
}

var syntax40 = regexp.MustCompile(`4\.0\s*;$`)

// AddWarmStart puts warm.vcl between the stamps and the library. It needs both.
func (r *Rendered) AddWarmStart(w WarmStart) (KeyHeaders, error) {
	habits := scanHabits(r.included)
	headers := KeyHeaders{Hashed: habits.hashed}
	for _, name := range slices.Concat([]string{"Cookie", "Authorization", "Proxy-Authorization"}, identityHeaders, r.data.caching.IdentityHeaders) {
		headers.Private = append(headers.Private, textproto.CanonicalMIMEHeaderKey(name))
	}
	entrypoint := r.version.file
	if entrypoint == nil {
		return headers, nil // varnishd refuses such a VCL
	}
	processesESI := "resp.do_esi"
	if syntax40.MatchString(entrypoint.text[:r.version.end]) {
		processesESI = "req.esi"
	}
	var text strings.Builder
	if err := warmTemplate.Execute(&text, warmData{
		WarmStart: w, KeyHeaders: headers, Borrowers: filepath.Join(w.Dir, BorrowersDir), Asked: filepath.Join(w.Dir, AskedDir),
		Asks: !habits.mindsRestarts && !habits.withholds && !r.data.varnishd.FewRestarts, Storages: r.data.varnishd.Storages,
		Copied: StatusCopied, Full: StatusFull, ProcessesESI: processesESI,
	}); err != nil {
		return headers, err
	}
	include := func(name, text string, at int) {
		r.files[name] = &file{key: name, text: text}
		entrypoint.edits = append(entrypoint.edits, edit{entrypoint, at, 0, ` include "` + name + `";`})
	}
	include(warmFile, text.String(), r.version.end)

	// The first backend is VCL's default, so these follow the library's.
	text.Reset()
	for i, peer := range w.Lenders {
		fmt.Fprintf(&text, `backend %s { .host = "%s"; .port = "%d"; .max_connections = 64;
  .connect_timeout = 2s; .first_byte_timeout = 2s; .between_bytes_timeout = 2s; }
`, LenderName(i), peer.IP, peer.Port)
		r.Lenders = append(r.Lenders, Declared{Name: LenderName(i), Pod: peer})
	}
	include(lendersFile, text.String(), r.version.end+len(includeFirst))
	return headers, nil
}

// Invalidates reports whether the VCL purges, bans or replaces objects by itself, on one pod alone.
func (r *Rendered) Invalidates() bool { return scanHabits(r.included).invalidates }

// Invalidates is like Rendered.Invalidates, and reads templates as they are written.
func (s Source) Invalidates() bool { return scanHabits(s.outline().included).invalidates }
