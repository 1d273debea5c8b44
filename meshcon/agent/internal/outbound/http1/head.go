package http1

import (
	"bufio"
	"errors"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// These limits are net/http's.
const (
	maxRequestHead  = 1 << 20
	maxResponseHead = 10 << 20
)

var (
	errTooLong   = errors.New("the headers are too long")
	errMalformed = errors.New("a header line is malformed")
)

// A header is a message's fields, in their order and spelling.
type header []field

type field struct{ name, value string }

// A lineReader reads lines until it has read left bytes.
type lineReader struct {
	in   *bufio.Reader
	left int
}

func (r *lineReader) line() (string, error) {
	var line []byte
	for {
		part, err := r.in.ReadSlice('\n')
		if r.left -= len(part); r.left < 0 {
			return "", errTooLong
		}
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return strings.TrimSuffix(strings.TrimSuffix(string(line), "\n"), "\r"), err
		}
	}
}

// head reads a start line and its header. Some clients send an empty line after a body, which it skips.
func (r *lineReader) head() (start string, h header, err error) {
	for start == "" {
		if start, err = r.line(); err != nil {
			return "", nil, err
		}
	}
	if !httpguts.ValidHeaderFieldValue(start) {
		return "", nil, errors.New("the first line is not HTTP")
	}
	h, err = r.header()
	return start, h, err
}

// header reads fields up to an empty line, and joins folded lines.
func (r *lineReader) header() (header, error) {
	var h header
	for {
		line, err := r.line()
		if line == "" || err != nil {
			return h, err
		}
		name, value, ok := strings.Cut(line, ":")
		parts := []string{strings.Trim(value, " \t")}
		for r.folded() {
			if line, err = r.line(); err != nil {
				return nil, err
			}
			parts = append(parts, strings.Trim(line, " \t"))
		}
		value = strings.Join(parts, " ")
		if !ok || name == "" || isSpace(name[0]) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errMalformed
		}
		h = append(h, field{name, value})
	}
}

func (r *lineReader) folded() bool {
	next, err := r.in.Peek(1)
	return err == nil && isSpace(next[0])
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

// String returns the fields and the empty line after them. It leaves out a field
// with an invalid name, such as "Content-Length ", which readers would disagree about.
func (h header) String() string {
	var text strings.Builder
	for _, f := range h {
		if !f.invalid() {
			text.WriteString(f.name + ": " + f.value + "\r\n")
		}
	}
	return text.String() + "\r\n"
}

func (f field) invalid() bool { return !httpguts.ValidHeaderFieldName(f.name) }

func (f field) is(name string) bool {
	return len(f.name) == len(name) && strings.EqualFold(f.name, name)
}

func (h header) values(name string) (values []string) {
	for _, f := range h {
		if f.is(name) {
			values = append(values, f.value)
		}
	}
	return values
}

// lists reports whether a field that is a list holds token.
func (h header) lists(name, token string) bool {
	return httpguts.HeaderValuesContainsToken(h.values(name), token)
}

func (h header) without(name string) header {
	return slices.DeleteFunc(slices.Clone(h), func(f field) bool { return f.is(name) })
}

// with gives a field one value. One that is there keeps its place and its spelling.
func (h header) with(name, value string) header {
	at := slices.IndexFunc(h, func(f field) bool { return f.is(name) })
	if at < 0 {
		return append(slices.Clip(h), field{name, value})
	}
	return slices.Insert(h.without(name), at, field{h[at].name, value})
}

// upgrade returns the protocols that a message asks for or agrees to, if any.
func (h header) upgrade() string {
	if !h.lists("Connection", "upgrade") {
		return ""
	}
	return strings.Join(h.values("Upgrade"), ", ")
}

// endToEnd leaves out the fields that are about one connection (RFC 9110, section 7.6.1).
func (h header) endToEnd() header {
	named := map[string]bool{}
	for _, list := range h.values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			named[strings.ToLower(strings.TrimSpace(name))] = true
		}
	}
	upgrade := h.upgrade() != ""
	kept := slices.DeleteFunc(slices.Clone(h), func(f field) bool {
		switch name := strings.ToLower(f.name); name {
		case "host", "content-length", "transfer-encoding", "te": // set below or by the caller, whatever Connection lists
			return false
		case "connection", "upgrade":
			return !upgrade
		case "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization":
			return true
		default:
			return named[name]
		}
	})
	if upgrade {
		kept = kept.with("Connection", "Upgrade")
	}
	if h.lists("TE", "trailers") {
		return kept.with("TE", "trailers")
	}
	return kept.without("TE")
}
