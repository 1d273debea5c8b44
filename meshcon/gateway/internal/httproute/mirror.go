package httproute

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
)

// drawMirrors returns those that get a copy of a request. An upgraded connection cannot be copied.
func drawMirrors(f *rules.Forward, req *http.Request) (drawn []rules.Mirror) {
	for _, m := range f.Mirrors {
		if req.Header["Upgrade"] == nil && m.Share.Draw() {
			drawn = append(drawn, m)
		}
	}
	return drawn
}

// mirror sends the copies once the caller has sent all of the request. They never delay a backend's answer, or fail the request.
// The channel is closed when they are on their way, and is nil if there are none.
func (x *exchange) mirror(mirrors []rules.Mirror, req *http.Request, b *body) <-chan struct{} {
	if len(mirrors) == 0 {
		return nil
	}
	copied := make(chan struct{})
	c, timeout, header := x.caller, cmp.Or(x.route.Forward.Timeout, mirrorTimeout), req.Header.Clone()
	header.Del("Expect")
	template := req.WithContext(c.ctx)
	template.Header = header
	b.whenRead(func() {
		defer close(copied)
		content, kept := b.whole()
		for _, m := range mirrors {
			if !kept || !c.holdBlocks(1+len(content)/blockSize) {
				c.metrics.unmirrored.Inc()
				continue
			}
			ctx, cancel := context.WithTimeout(c.ctx, timeout)
			req := template.Clone(ctx)
			req.Host = m.Host(req.Host)
			go func() {
				defer c.freeBlocks(1 + len(content)/blockSize)
				defer cancel()
				c.sendCopy(req, m.Cluster, content)
			}()
		}
	})
	return copied
}

// sendCopy makes one attempt, and drops the answer.
func (c *caller) sendCopy(req *http.Request, to rules.Cluster, content []byte) {
	t := trip{caller: c, cluster: to}
	if req.Body != nil {
		req.Body = io.NopCloser(bytes.NewReader(content))
		t.body = newBody(req, nil, c.holder, false, false)
	}
	defer t.endAttempt()
	resp, failure := t.attempt(req.Context(), req) //nolint:bodyclose // endAttempt closes it
	if failure != nil {
		c.metrics.unmirrored.Inc()
		return
	}
	_, _ = io.Copy(io.Discard, resp.Body) // so that the connection can be used again
}

func (c *caller) holdBlocks(n int) bool {
	for held := range n {
		if !c.mirrored.Enter(c.holder) {
			c.freeBlocks(held)
			return false
		}
	}
	return true
}

func (c *caller) freeBlocks(n int) {
	for range n {
		c.mirrored.Leave(c.holder)
	}
}
