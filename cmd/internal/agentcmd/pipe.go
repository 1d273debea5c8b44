package agentcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/pkg/relay"
)

// inputPatience is how long input may be silent once the Service has finished
// sending. Its end cannot be waited for: it may be a terminal.
const inputPatience = 500 * time.Millisecond

var errReaderLeft = errors.New("standard output is closed")

// pipe joins in and out to conn, and closes it. The end of in is passed on as a
// half-close, and a Service that half-closes first still gets what in has to give.
// The end of ctx resets conn, and is no error: the user asked for it.
func pipe(ctx context.Context, conn net.Conn, in io.Reader, out io.Writer) error {
	interrupted := ctx.Err
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	finished, sent := make(chan struct{}), make(chan error, 1)
	// A write to standard output cannot be interrupted, so it may have to be left behind.
	go func() {
		defer close(finished)
		if _, err := io.Copy(output{out}, conn); err != nil {
			fail(err)
		}
	}()
	go func() { sent <- send(ctx, conn, in, finished) }()

	var sendErr error
	select {
	case sendErr = <-sent:
	case <-ctx.Done():
	}
	if _, input := errors.AsType[inputError](sendErr); input {
		fail(sendErr)
	}
	select {
	case <-finished:
	case <-ctx.Done():
	}
	err := cmp.Or(context.Cause(ctx), sendErr)
	if err != nil {
		relay.Reset(conn)
	} else {
		_ = conn.Close()
	}
	// Silent input is usual at a terminal, once the Service has closed.
	if interrupted() != nil || errors.Is(err, errInputSilent) {
		return nil
	}
	return err
}

// output tells a reader that has left from a connection that has broken.
type output struct{ w io.Writer }

func (o output) Write(p []byte) (int, error) {
	n, err := o.w.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = errReaderLeft
	}
	return n, err
}

type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// errInputSilent ends the connection with a reset, so that a Service that still reads does not take its input for complete.
var errInputSilent = errors.New("standard input has not ended")

// send copies in to conn until in ends.
func send(ctx context.Context, conn net.Conn, in io.Reader, finished <-chan struct{}) error {
	type result struct {
		n   int
		err error
	}
	buf := make([]byte, 64<<10)
	read := make(chan result, 1)
	for {
		// A read of standard input cannot be interrupted either.
		go func() {
			n, err := in.Read(buf)
			read <- result{n, err}
		}()
		var r result
		select {
		case r = <-read:
		case <-finished:
			select {
			case r = <-read:
			case <-time.After(inputPatience):
				return errInputSilent
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if r.n > 0 {
			if _, err := conn.Write(buf[:r.n]); err != nil {
				return err
			}
		}
		if errors.Is(r.err, io.EOF) {
			if half, ok := conn.(interface{ CloseWrite() error }); ok {
				_ = half.CloseWrite()
			}
			return nil
		}
		if r.err != nil {
			return inputError{fmt.Errorf("reading standard input: %w", r.err)}
		}
	}
}
