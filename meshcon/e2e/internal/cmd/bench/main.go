// Bench measures the built gateway and agent beside HAProxy, OpenSSH and direct TCP, and at scale on
// a real API server. It prints Markdown tables. See docs/performance.md.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

// longLink is the round trip of the simulated link.
const longLink = 50 * time.Millisecond

type options struct {
	rounds, loopbackRounds  int
	duration                time.Duration // of one measurement
	shrink                  int           // divides every size
	suites, measures, paths regexp.Regexp
	builds                  []string // folders with other builds of meshcon and meshcon-agent
}

// A bench is one run.
type bench struct {
	*lab.Lab
	options
	self    string // this program, which also plays the backend, the link and crowds of agents
	backend *lab.Pod
	istiod  *mesh.Istiod // once a suite has started it
	shop    string       // the namespace
}

var suites = []struct {
	name string
	run  func(*bench)
}{
	{"loopback", (*bench).loopback},
	{"link", (*bench).link},
	{"wan", (*bench).wan},
	{"capture", (*bench).capture},
	{"udp", (*bench).udp},
	{"idle", (*bench).idle},
	{"sni", (*bench).sni},
	{"istio", (*bench).istio},
	{"routing", (*bench).routing},
	{"connect", (*bench).connect},
	{"size", (*bench).size},
	// These come last, since they leave the API server with much to hold.
	{"tunnels", (*bench).tunnels},
	{"mirror", (*bench).mirror},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) > 2 && os.Args[1] == "serve" {
		log.Fatal(serve(os.Args[2], os.Args[3:]))
	}
	if len(os.Args) == 4 && os.Args[1] == "web" {
		log.Fatal(serveWeb(os.Args[2], os.Args[3]))
	}
	if len(os.Args) == 2 && os.Args[1] == "crowd" {
		log.Fatal(runCrowd(os.Stdin))
	}
	opts := parseFlags()
	// With no kube-proxy there is no connection tracking either, which would tax every path alike.
	cluster := lab.Options{NoKubeProxy: true, Tools: []string{"helm", "haproxy", "ssh", "ssh-keygen", "sshd", "nginx"}}
	if opts.suites.MatchString("istio") || opts.suites.MatchString("routing") {
		cluster.Tools = append(cluster.Tools, mesh.Tools...)
	}
	lab.Run(cluster, func(l *lab.Lab) {
		b := newBench(l, opts)
		fmt.Println(describeMachine(b))
		for _, suite := range suites {
			if opts.suites.MatchString(suite.name) {
				began := time.Now()
				suite.run(b)
				log.Printf("%s took %v", suite.name, time.Since(began).Round(time.Second))
			}
		}
	})
}

func parseFlags() options {
	all := regexp.MustCompile("")
	opts := options{shrink: 1}
	rounds := flag.Int("rounds", 0, "rounds of each measure (default 15 in the suites loopback and sni, and else 5)")
	flag.DurationVar(&opts.duration, "time", 700*time.Millisecond, "length of one measurement")
	flag.TextVar(&opts.suites, "suites", all, "run only the suites that match this `regexp`")
	flag.TextVar(&opts.measures, "measures", all, "take only the measures that match this `regexp`")
	flag.TextVar(&opts.paths, "paths", all, "measure only the paths and sizes that match this `regexp`")
	flag.Func("beside", "also measure the meshcon and meshcon-agent in this `folder`; repeats", func(dir string) error {
		dir, err := filepath.Abs(dir)
		opts.builds = append(opts.builds, dir)
		return err
	})
	smoke := flag.Bool("smoke", false, "only check that everything runs: one short round, at a fiftieth of each size")
	flag.Parse()
	if *smoke {
		*rounds, opts.duration, opts.shrink = 1, 100*time.Millisecond, 50
	}
	opts.rounds, opts.loopbackRounds = cmp.Or(*rounds, 5), cmp.Or(*rounds, 15)
	if flag.NArg() > 0 || opts.rounds < 1 || opts.duration <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	return opts
}

// serve is the backend, or with a second address the long link to it.
func serve(addr string, to []string) error {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	if len(to) > 0 {
		return load.Serve(ln, load.Link(to[0], longLink))
	}
	socket, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	go func() { log.Fatal(load.Echo(socket)) }()
	return load.Serve(ln, load.Backend)
}

func newBench(l *lab.Lab, opts options) *bench {
	self, err := os.Executable()
	l.Must(err)
	// Closed connections would fill the port range, and slow whichever path came next.
	// The setting belongs to the lab's own network namespace.
	l.Must(os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0))
	b := &bench{Lab: l, options: opts, self: self, shop: l.Namespace("shop")}
	b.backend = l.Pod(b.shop, "backend")
	l.Service(b.shop, "backend", lab.Annotation("meshcon.io/expose", "true"), lab.UDPPort("udp", 80))
	l.Command(self, "serve", b.backendAddr()).Start()
	return b
}

func (b *bench) backendAddr() string { return b.backend.Addr(lab.PodPort) }
