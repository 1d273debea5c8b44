package load

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"strconv"
	"time"
)

// Both ends of the HTTP measure do as little as they can, so that the machine's time goes to the path between them.

// Web returns a handler that answers each HTTP/1.1 request, which must have no body, with a name.
func Web(name string) func(net.Conn) {
	answer := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", len(name), name)
	return func(c net.Conn) {
		for in := bufio.NewReader(c); ; {
			if _, _, err := readHead(in); err != nil {
				return
			}
			if _, err := c.Write(answer); err != nil {
				return
			}
		}
	}
}

// readHead returns whether a message is an answer of 200, and the length of its body.
func readHead(in *bufio.Reader) (ok bool, length int, err error) {
	for {
		line, err := in.ReadSlice('\n')
		if err != nil || len(line) <= len("\r\n") {
			return ok, length, err
		}
		ok = ok || bytes.HasPrefix(line, []byte("HTTP/1.1 200 "))
		if name, value, _ := bytes.Cut(line, []byte(":")); bytes.EqualFold(name, []byte("Content-Length")) {
			if length, err = strconv.Atoi(string(bytes.TrimSpace(value))); err != nil {
				return ok, 0, err
			}
		}
	}
}

// Requests keeps one GET in flight on each of n connections to a [Web], for d. It counts the answers that have a name.
func (c Caller) Requests(n int, d time.Duration, name string) (_ Timings, named int, err error) {
	conns, readers, counts := make(Idle, 0, n), make([]*bufio.Reader, n), make([]int, n)
	defer func() { conns.Close() }()
	for i := range n {
		conn, err := c.Dial()
		if err != nil {
			return nil, 0, err
		}
		conn.SetDeadline(time.Now().Add(d + time.Minute))
		conns, readers[i] = append(conns, conn), bufio.NewReader(conn)
	}
	request := []byte("GET /items/1 HTTP/1.1\r\nHost: web\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	timings, err := Repeat(n, d, func(i int, _ []byte) error {
		if _, err := conns[i].Write(request); err != nil {
			return err
		}
		ok, length, err := readHead(readers[i])
		if err != nil {
			return err
		}
		body, err := readers[i].Peek(length)
		if err == nil && !ok {
			return fmt.Errorf("the answer is no 200: %s", body)
		}
		if string(body) == name {
			counts[i]++
		}
		_, _ = readers[i].Discard(len(body)) // it is in the buffer
		return err
	})
	for _, count := range counts {
		named += count
	}
	return timings, named, err
}
