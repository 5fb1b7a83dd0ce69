package vcl

import (
	"embed"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

// Library is the name under which a VCL includes the library. Fixes keep the name. A change that
// could break the rules that users wrote around it gets a new version beside this one.
const Library = libraryDir + "/v1.vcl"

const (
	libraryDir = "zonewise"
	// The library's first and last rules go around all of the user's.
	includeFirst = ` include "` + libraryDir + `/v1/first.vcl";`
	includeLast  = "\n" + `include "` + libraryDir + `/v1/last.vcl";` + "\n"
)

var (
	//go:embed library
	libraryFiles embed.FS
	// Each file of the library is a template of libraryData.
	libraryRoot  = template.Must(template.ParseFS(libraryFiles, "library/v1.vcl"))
	libraryParts = template.Must(template.ParseFS(libraryFiles, "library/v1/*.vcl")).Templates()

	libraryPath = regexp.MustCompile(`(?:^|/)(` + libraryDir + `/v\d+(?:\.vcl|/[^/]+))$`)
)

// fileName returns the name that the file at a path has in a Rendered.
func fileName(filePath string) string {
	if match := libraryPath.FindStringSubmatch(filePath); match != nil {
		return match[1]
	}
	return path.Base(filePath)
}

// InLibrary reports whether one of a Rendered's files is the library's. No ConfigMap key holds a slash.
func InLibrary(name string) bool { return strings.HasPrefix(name, libraryDir+"/") }

// IncludesLibrary reports whether the entrypoint reaches the library. It reads templates as they
// are written, so it needs no pods.
func (s Source) IncludesLibrary() bool { return slices.Contains(s.outline().libraries, Library) }

func (s Source) outline() outline {
	files := map[string]*file{}
	for key := range s.Files {
		files[strings.TrimSuffix(key, templateSuffix)] = &file{key: key, text: s.text(key)}
	}
	return scan(files, s.Entrypoint)
}

// IncludesLibrary reports whether the library is among the files.
func (r *Rendered) IncludesLibrary() bool { return r.files[Library] != nil }

// addLibrary adds the library to the user's files, which o outlines.
func addLibrary(files map[string]*file, entrypoint string, o outline, data Data) error {
	if i := slices.IndexFunc(o.libraries, func(name string) bool { return name != Library }); i >= 0 {
		return fmt.Errorf("the VCL includes %s, but this agent's library is %s: include that, or update the agent's image", o.libraries[i], Library)
	}
	if clash := files[libraryDir]; clash != nil {
		return fmt.Errorf("%s would be written where the library's directory is: rename it", clash.key)
	}
	values, err := newLibraryData(data, o)
	if err != nil {
		return err
	}
	templates := map[string]*template.Template{Library: libraryRoot}
	for _, t := range libraryParts {
		templates[path.Join(libraryDir, "v1", t.Name())] = t
	}
	for name, t := range templates {
		var text strings.Builder
		if err := t.Execute(&text, values); err != nil {
			return err
		}
		files[name] = &file{key: name, text: text.String()}
	}

	// Without a version or a closing brace, varnishd's error must be about the user's own lines.
	if f := o.version.file; f != nil {
		f.text = f.text[:o.version.end] + includeFirst + f.text[o.version.end:]
	}
	if !o.unclosed {
		files[entrypoint].text += includeLast
	}
	return nil
}
