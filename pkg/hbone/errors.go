package hbone

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"golang.org/x/net/http2"
)

var (
	// ErrStreamLimit means that the peer can take no more streams just now.
	ErrStreamLimit = errors.New("the peer is at its limit of streams")
	// ErrGoingAway means that the peer will take no more streams on this connection.
	ErrGoingAway = errors.New("the peer is going away")
	// ErrFlood is wrapped by the error of a Conn that dropped its peer for passing a flood limit.
	ErrFlood = errors.New("the peer is flooding the connection")
	// ErrOverBudget ends a stream when a Budget is spent: of the owner that holds the most, the one unread the longest.
	ErrOverBudget = errors.New("stream reset: receive buffers are full, and it had gone unread the longest")

	errPeerClosed  = errors.New("the peer closed the connection")
	errSilent      = timeoutError("nothing heard from the peer")
	errWriteClosed = fmt.Errorf("the stream is closed for writing: %w", syscall.EPIPE)
	errUnanswered  = errors.New("the stream has not been accepted yet")
	errAnswered    = errors.New("the stream is not waiting for an answer from this end")
)

// A RefusedError means that the peer certainly did not use a stream's bytes. It answered with a status
// other than 2xx, or it never looked at the stream, which is given as status 503.
type RefusedError struct {
	Status int
	Header Header
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("stream refused: %d %s", e.Status, http.StatusText(e.Status))
}

func unprocessed() error { return &RefusedError{Status: http.StatusServiceUnavailable} }

// A resetError is the peer's RST_STREAM. It matches syscall.ECONNRESET, as a TCP reset would.
type resetError http2.ErrCode

func (e resetError) Error() string {
	return fmt.Sprintf("stream reset by the peer (%v)", http2.ErrCode(e))
}

func (resetError) Unwrap() error { return syscall.ECONNRESET }

// A timeoutError is the end of a connection on which one end heard nothing. It matches syscall.ETIMEDOUT, as TCP's own would.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Unwrap() error   { return syscall.ETIMEDOUT }

// silenceCode is in the GOAWAY of an end that has heard nothing. It is the nearest that HTTP/2 has.
const silenceCode = http2.ErrCodeSettingsTimeout

// A violation is the peer's fault. It ends the connection, with a GOAWAY that says why.
type violation struct {
	code   http2.ErrCode
	reason string
}

func (v *violation) Error() string { return fmt.Sprintf("HTTP/2 %v: %s", v.code, v.reason) }

func (v *violation) Is(target error) bool {
	return target == ErrFlood && v.code == http2.ErrCodeEnhanceYourCalm
}

func protocolError(reason string) error { return &violation{http2.ErrCodeProtocol, reason} }
func flowError(reason string) error     { return &violation{http2.ErrCodeFlowControl, reason} }
func flood(reason string) error         { return &violation{http2.ErrCodeEnhanceYourCalm, reason} }
