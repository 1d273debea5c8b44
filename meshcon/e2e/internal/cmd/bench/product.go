package main

import (
	"fmt"
	"path/filepath"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const webSocketPort = 15080

func (p *path) runOurs(end *lab.Process) {
	end.Program = filepath.Join(p.build, filepath.Base(end.Program))
	p.run(end)
}

// eachBuild returns r, r again for each other build, and then the rest.
func (b *bench) eachBuild(r recipe, rest ...recipe) []recipe {
	recipes := []recipe{r}
	for _, dir := range b.builds {
		recipes = append(recipes, recipe{r.name + " in " + filepath.Base(dir), func(p *path, via func(string) string) {
			p.build = dir
			r.start(p, via)
		}})
	}
	return append(recipes, rest...)
}

// replica installs a gateway for one namespace, and starts a replica as one end of p.
func (b *bench) replica(p *path, namespace string, args ...string) (*lab.Gateway, *lab.Replica) {
	gateway := b.Gateway(lab.GatewayOptions{Watch: []string{namespace}})
	gateway.Bin = p.build // so that it gets no flag that an older build lacks
	replica := gateway.NewReplica(args...)
	p.runOurs(replica.Process)
	replica.WaitReady()
	return gateway, replica
}

// serveWorkload starts an agent before the backend as the other end of p, which calls its endpoint.
func (b *bench) serveWorkload(p *path, gateway *lab.Gateway, namespace string, args ...string) {
	b.Workload(namespace, "app", "ports: [{name: tcp, port: 80}]")
	p.runOurs(gateway.NewAgent(b.Node(), namespace, "app", append(args, "--port", "tcp="+b.backendAddr())...).Process)
	p.Dial = dialler(b.WaitEndpoints(namespace, "app", 1)[0])
}

func (b *bench) tunnel() recipe {
	return recipe{ours, func(p *path, via func(string) string) {
		namespace := b.Namespace("shop")
		gateway, replica := b.replica(p, namespace)
		b.serveWorkload(p, gateway, namespace, "--gateway", via(replica.Addr()))
	}}
}

// forward is the other direction: a call into the cluster, from a port of the agent's.
func (b *bench) forward() recipe {
	return recipe{"meshcon, --forward", func(p *path, via func(string) string) {
		gateway, replica := b.replica(p, b.shop)
		b.Workload(b.shop, "job", "egress: [{service: backend}]")
		local := b.Loopback()
		p.runOurs(gateway.NewAgent(b.Node(), b.shop, "job", "--gateway", via(replica.Addr()), "--forward", local+":backend:80").Process)
		p.Dial = dialler(local)
	}}
}

// webSocket runs the tunnel through nginx, which ends the outer TLS. Its CPU time counts.
func (b *bench) webSocket() recipe {
	return recipe{overWebSocket, func(p *path, via func(string) string) {
		namespace, ingress := b.Namespace("shop"), b.Loopback()
		gateway, replica := b.replica(p, namespace, "--websocket-port", fmt.Sprint(webSocketPort))
		cert, key := b.certificate()
		dir := b.TempDir()
		p.run(b.Command("nginx", "-p", dir, "-e", "stderr", "-c", b.File("nginx.conf", fmt.Sprintf(`
			daemon off; master_process off; pid nginx.pid; events {}
			http {
				access_log off;
				client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
				server {
					listen %s ssl; ssl_protocols TLSv1.3; ssl_certificate %s; ssl_certificate_key %[2]s;
					location / {
						proxy_pass http://%s; proxy_http_version 1.1; proxy_buffer_size 64k; proxy_buffers 4 64k;
						proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
					}
				}
			}`, ingress, key, replica.Pod.Addr(webSocketPort)))))
		b.awaitListener(ingress)
		b.serveWorkload(p, gateway, namespace, "--gateway", "wss://"+via(ingress)+"/", "--ingress-ca-file", cert)
	}}
}

// passthrough is the SNI port, before a pod.
func (b *bench) passthrough() recipe {
	return recipe{ours, func(p *path, _ func(string) string) {
		_, replica := b.replica(p, b.shop)
		p.Dial = dialler(replica.Pod.Addr(lab.SNIPort))
	}}
}
