package http1

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/pkg/relay"
)

// An outcome is what follows an exchange on the client's connection.
type outcome int

const (
	readNext outcome = iota
	hangUp
	closed
	// sendAgain means that the server had closed a reused connection, and that the request can be repeated.
	sendAgain
)

// An exchange is one request and its response.
type exchange struct {
	client  *client
	backend *backend
	request *request
	upload  *upload
	// whole is true once the client has been sent a complete response.
	whole atomic.Bool
}

// run carries the exchange, and then closes the backend or puts it in idle.
func (x *exchange) run(ctx context.Context, idle *pool) outcome {
	x.upload = startUpload(x.client, x.backend, x.request)
	stop := context.AfterFunc(ctx, x.abort)
	defer stop()

	if _, err := x.backend.in.Peek(1); err != nil {
		if reused := x.backend.woken != nil; !reused || !x.request.repeatable() || !x.wanted(ctx) {
			return x.fail(ctx, err)
		}
		relay.Reset(x.backend.Conn)
		x.upload.finish()
		return sendAgain
	}
	resp, continued, err := x.finalResponse()
	if err != nil {
		return x.fail(ctx, err)
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return x.switchProtocols(ctx, resp)
	}

	from, to := resp.framing()
	// A client that was never told to continue may send its body or not, so nobody can tell where its next request starts.
	undecided := x.request.header.lists("Expect", "100-continue") && !continued
	last := x.request.Close || to == untilClose || undecided
	if (body{x.backend.in, from, x.upload.reset}).send(x.client.Conn, resp.head(last), to) != nil {
		return x.cut()
	}
	x.whole.Store(true)
	if last {
		x.client.closeWrite()
	}
	read, delivered := x.upload.finish()
	switch {
	case !stop():
		return closed
	case !delivered:
		relay.Reset(x.backend.Conn)
	case resp.Close || from == untilClose:
		_ = x.backend.Close()
	default:
		idle.put(x.backend)
	}
	if last || !read {
		return hangUp
	}
	return readNext
}

// finalResponse passes on interim responses, and reports whether one was 100 Continue.
func (x *exchange) finalResponse() (resp *response, continued bool, err error) {
	for {
		if resp, err = readResponse(x.backend.in, x.request); err != nil || !resp.interim() {
			return resp, continued, err
		}
		continued = continued || resp.StatusCode == http.StatusContinue
		if x.request.ProtoAtLeast(1, 1) {
			if _, err := io.WriteString(x.client.Conn, resp.head(false)); err != nil {
				return nil, false, err
			}
		}
	}
}

func (x *exchange) switchProtocols(ctx context.Context, resp *response) outcome {
	if agreed := resp.header.upgrade(); agreed == "" || x.request.header.upgrade() == "" ||
		!x.request.header.lists("Upgrade", agreed) && !strings.EqualFold(agreed, x.request.header.upgrade()) {
		return x.fail(ctx, errors.New("it switched to a protocol that was not asked for"))
	}
	_, delivered := x.upload.finish()
	_ = x.backend.SetDeadline(time.Time{})
	if _, err := io.WriteString(x.client.Conn, resp.head(false)+string(buffered(x.backend.in))); err != nil || !delivered {
		return x.cut()
	}
	relay.NewCaller(x.client.Conn, buffered(x.client.in)).Join(ctx, x.backend.Conn, nil)
	return closed
}

// wanted reports whether anyone still waits for the response.
func (x *exchange) wanted(ctx context.Context) bool { return ctx.Err() == nil && !x.upload.left.Load() }

// fail answers for a server that has not.
func (x *exchange) fail(ctx context.Context, err error) outcome {
	if !x.wanted(ctx) {
		return x.cut()
	}
	relay.Reset(x.backend.Conn)
	x.client.refuse(http.StatusBadGateway, fmt.Errorf("no valid response from %s: %w", x.backend.origin.addr, err))
	x.whole.Store(true)
	x.upload.finish()
	return hangUp
}

func (x *exchange) cut() outcome {
	x.abort()
	<-x.upload.done
	return closed
}

// abort resets a client that lacks part of its response, since to HTTP/1.0 a close is the end of the body.
func (x *exchange) abort() {
	if x.whole.Load() {
		_ = x.client.Close()
	} else {
		relay.Reset(x.client.Conn)
	}
	relay.Reset(x.backend.Conn)
}
