package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// stateFile is in the VCL directory, which outlives the containers. No ConfigMap key holds a plus sign.
const stateFile = ".zonewise+state"

// state lets a restarted agent carry on without a compile, and keeps the last good VCL while
// the ConfigMap is broken.
type state struct {
	Entrypoint string
	// Files holds bytes because JSON strings cannot hold Latin-1.
	Files                        map[string][]byte
	ResourceVersion, UserVersion string
	Active                       *loaded
	Written                      []string
	PIDs                         admin.PIDs
}

// save writes the state if it has changed. Failing costs only what the file is for.
func (a *agent) save(ctx context.Context) {
	stamp := fmt.Sprint(a.active.Name, "/", a.good.resourceVersion, a.varnishd.pids)
	if stamp == a.saved {
		return
	}
	s := state{
		Entrypoint: a.good.source.Entrypoint, Files: map[string][]byte{},
		ResourceVersion: a.good.resourceVersion, UserVersion: a.good.userVersion, Active: a.active, Written: a.written, PIDs: a.varnishd.pids,
	}
	for key, content := range a.good.source.Files {
		s.Files[key] = []byte(content)
	}
	path := filepath.Join(a.config.VCLDir, stateFile)
	text, err := json.Marshal(s)
	if err == nil {
		err = os.WriteFile(path+".new", text, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot save the last good VCL")
		return
	}
	a.saved = stamp
}

// restore reads the state. The first check finds out whether varnishd still serves that VCL.
func (a *agent) restore(ctx context.Context) {
	var s state
	text, err := os.ReadFile(filepath.Join(a.config.VCLDir, stateFile))
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err != nil || s.Active == nil {
		if !errors.Is(err, os.ErrNotExist) {
			klog.FromContext(ctx).Error(err, "Cannot read the last good VCL")
		}
		return
	}
	a.good = &revision{
		source:          vcl.Source{Entrypoint: s.Entrypoint, Files: map[string]string{}},
		resourceVersion: s.ResourceVersion, userVersion: s.UserVersion,
	}
	for key, content := range s.Files {
		a.good.source.Files[key] = string(content)
	}
	a.active, a.written, a.varnishd.pids = s.Active, s.Written, s.PIDs
	a.active.trusted = map[string]time.Time{}
}
