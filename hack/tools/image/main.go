// Command image packs static binaries into a container image, with no base image and no daemon.
//
//	image -name NAME:TAG -entrypoint /FILE [-layout DIR] [-push] DIR...
//
// Each DIR is named after an architecture, and holds that platform's files.
package main

import (
	"archive/tar"
	"bytes"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

var (
	imageName  = flag.String("name", "", "name and tag of the image")
	entrypoint = flag.String("entrypoint", "", "file that the image runs")
	layoutDir  = flag.String("layout", "", "directory to write an OCI layout to")
	push       = flag.Bool("push", false, "push the image, with Docker's saved credentials")
)

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(dirs []string) error {
	tag, err := name.NewTag(*imageName)
	if err != nil {
		return err
	}
	var index v1.ImageIndex = empty.Index
	for _, dir := range dirs {
		platform := &v1.Platform{OS: "linux", Architecture: filepath.Base(dir)}
		image, err := imageOf(dir, platform)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	if *push {
		return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	out, err := layout.Write(*layoutDir, empty.Index)
	if err != nil {
		return err
	}
	return out.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": *imageName}))
}

func imageOf(dir string, platform *v1.Platform) (v1.Image, error) {
	files, err := archive(dir)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{*entrypoint}, User: "65532:65532"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// archive leaves out times and owners, so that equal binaries give an equal digest.
func archive(dir string) ([]byte, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	files := tar.NewWriter(&out)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if err := files.WriteHeader(&tar.Header{Name: entry.Name(), Mode: 0o555, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := files.Write(content); err != nil {
			return nil, err
		}
	}
	err = files.Close()
	return out.Bytes(), err
}
