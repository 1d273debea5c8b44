package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
)

// dist writes an archive of both programs for each platform, packages of the agent for Linux, and SHA256SUMS.
func (r *release) dist() error {
	var sums []byte
	for _, p := range r.platforms {
		downloads, err := r.downloads(p)
		if err != nil {
			return err
		}
		for _, d := range downloads {
			if err := os.WriteFile(filepath.Join(r.out, d.name), d.data, d.mode); err != nil {
				return err
			}
			log.Printf("wrote %s", d.name)
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(d.data), d.name)
		}
	}
	return os.WriteFile(filepath.Join(r.out, "SHA256SUMS"), sums, 0o644)
}

func (r *release) downloads(p platform) ([]file, error) {
	var archived, packages []file
	for _, program := range programs {
		binary, err := r.build(program, p)
		if err == nil && program == "meshcon-agent" && p.os == "linux" {
			packages, err = r.packages(p, binary)
		}
		if err != nil {
			return nil, err
		}
		archived = append(archived, file{program, 0o755, binary})
	}
	if p.os == "linux" {
		profile, err := os.ReadFile(filepath.Join(r.source, appArmorProfile))
		if err != nil {
			return nil, err
		}
		archived = append(archived, file{"apparmor", fs.ModeDir | 0o755, nil}, file{"apparmor/meshcon", 0o644, profile})
	}
	archive, err := compress(archived)
	return append(packages, file{fmt.Sprintf("meshcon_%s_%s_%s.tar.gz", r.version, p.os, p.arch), 0o644, archive}), err
}

func compress(files []file) ([]byte, error) {
	packed, err := pack(files)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := gzip.NewWriter(&archive)
	if _, err := w.Write(packed); err != nil {
		return nil, err
	}
	err = w.Close()
	return archive.Bytes(), err
}
