// Command release builds what meshcon ships. It runs in its own folder:
//
//	go run . dist     archives of both programs and packages of the agent, with checksums
//	go run . image    OCI images of both programs, without a container engine
//	go run . rootfs   the files of those images, for the Dockerfile
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

var programs = []string{"meshcon", "meshcon-agent"}

// release is one run's settings.
type release struct {
	source    string // the checkout
	out       string
	version   string
	platforms []platform
	registry  string // where to push images; empty is nowhere
	tag       string
}

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatalf("release: %v", err)
	}
}

func run(args []string) error {
	const linux = "linux/amd64,linux/arm64"
	var (
		r         release
		action    func() error
		platforms string
	)
	switch append(args, "")[0] {
	case "dist":
		action, platforms = r.dist, linux+",darwin/amd64,darwin/arm64"
	case "image":
		action, platforms = r.images, linux
	case "rootfs":
		action, platforms = r.rootfs, "linux/amd64"
	default:
		return fmt.Errorf("give one of dist, image and rootfs, not %q", args)
	}

	flags := flag.NewFlagSet("release "+args[0], flag.ExitOnError)
	flags.StringVar(&r.source, "source", "../..", "the checkout to build")
	flags.StringVar(&r.out, "out", "", "the folder to write (default dist in the checkout)")
	flags.StringVar(&r.version, "version", "", "what the programs call themselves (default from git describe)")
	flags.StringVar(&r.registry, "registry", "", "push the images to REGISTRY/meshcon and REGISTRY/meshcon-agent")
	flags.StringVar(&r.tag, "tag", "", "the images' tag (default the version)")
	chosen := flags.String("platforms", "", "OS/ARCH,... (default "+platforms+")")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	if *chosen != "" {
		platforms = *chosen
	}
	var err error
	if r.platforms, err = parsePlatforms(platforms); err != nil {
		return err
	}
	if r.out == "" {
		r.out = filepath.Join(r.source, "dist")
	}
	if r.version == "" {
		r.version = describe(r.source)
	}
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	return action()
}
