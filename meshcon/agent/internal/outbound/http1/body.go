package http1

import (
	"bufio"
	"io"
	"math"
	"net/http/httputil"
	"strconv"
)

// maxTrailer bounds the fields after a chunked body.
const maxTrailer = 64 << 10

// A framing says where a body ends: after so many bytes, or in one of two other ways.
type framing int64

const (
	chunked    framing = -1
	untilClose framing = -2
)

// framed makes a header state f, and nothing else that a reader could take for the body's end.
func (h header) framed(f framing) header {
	if f == chunked {
		return h.without("Content-Length").with("Transfer-Encoding", "chunked")
	}
	h = h.without("Transfer-Encoding")
	if f == untilClose || f == 0 && h.values("Content-Length") == nil {
		return h.without("Content-Length")
	}
	return h.with("Content-Length", strconv.FormatInt(int64(f), 10))
}

// A body is the rest of a message whose head has been read.
type body struct {
	in *bufio.Reader
	framing
	// whole says whether the close that ended an untilClose body was a clean one.
	whole func() error
}

// send writes head and then the body, each part as soon as it is there. It does not write
// the end of a body that was cut.
func (b body) send(w io.Writer, head string, as framing) error {
	out := bufio.NewWriter(w)
	_, _ = out.WriteString(head) // Flush reports a failure
	if b.framing == chunked || b.in.Buffered() == 0 {
		if err := out.Flush(); err != nil {
			return err
		}
	}
	var data io.Writer = out
	if as == chunked {
		data = httputil.NewChunkedWriter(out)
	}
	trailer, err := b.copyTo(flushing{data, out})
	if err != nil {
		return err
	}
	if as == chunked {
		_, _ = out.WriteString("0\r\n" + trailer.String())
	}
	return out.Flush()
}

func (b body) copyTo(w io.Writer) (trailer header, err error) {
	switch b.framing {
	case 0:
	case chunked:
		if _, err = io.Copy(w, httputil.NewChunkedReader(b.in)); err == nil {
			return (&lineReader{b.in, maxTrailer}).header()
		}
	case untilClose:
		// The limit only hides WriteTo, which would copy 4 KiB at a time.
		if _, err = io.Copy(w, io.LimitReader(b.in, math.MaxInt64)); err == nil {
			err = b.whole()
		}
	default:
		_, err = io.CopyN(w, b.in, int64(b.framing))
	}
	return nil, err
}

// flushing empties the buffer under a writer after each write.
type flushing struct {
	to     io.Writer
	buffer *bufio.Writer
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.to.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.buffer.Flush()
}
