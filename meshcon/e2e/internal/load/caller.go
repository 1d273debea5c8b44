package load

import (
	"cmp"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	messageSize = 1 << 10
	// grace is how long past its duration a measurement may run before it fails.
	grace = 30 * time.Second
)

// A Caller drives a path.
type Caller struct {
	Dial func() (net.Conn, error)
	// Preamble is sent first on every connection: nothing, or a [ClientHello].
	Preamble []byte
}

// A Direction is which way bulk data moves.
type Direction bool

// Up is from the caller to the backend.
const (
	Up   Direction = true
	Down Direction = false
)

// Timings are how long each operation of a measurement took, in rising order.
type Timings []time.Duration

// Quantile returns the time that this share of the operations stayed within.
func (t Timings) Quantile(q float64) time.Duration { return t[int(q*float64(len(t)-1))] }

// ClientHello returns the first record that crypto/tls sends to a server of this name.
func ClientHello(name string) ([]byte, error) {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: name}).Handshake() //nolint:errcheck // It is never answered.
	record := make([]byte, 16<<10)
	n, err := server.Read(record)
	return record[:n], err
}

func (c Caller) open(d time.Duration, op byte, payload []byte) (net.Conn, error) {
	conn, err := c.Dial()
	if err != nil {
		return nil, err
	}
	conn.SetDeadline(time.Now().Add(d + grace))
	if _, err := conn.Write(slices.Concat(c.Preamble, []byte{op}, payload)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// greet opens a connection and makes one round trip on it.
func (c Caller) greet(message []byte) (net.Conn, error) {
	conn, err := c.open(0, opEcho, message)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(conn, message); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Bulk moves data on n connections for d, and returns the bytes moved once all have been delivered.
func (c Caller) Bulk(n int, dir Direction, d time.Duration) (int64, error) {
	var total atomic.Int64
	err := Parallel(n, n, func(int) error {
		moved, err := c.transfer(dir, d)
		total.Add(moved)
		return err
	})
	return total.Load(), err
}

func (c Caller) transfer(dir Direction, d time.Duration) (int64, error) {
	if dir == Down {
		conn, err := c.open(d, opSource, binary.BigEndian.AppendUint64(nil, uint64(d)))
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		return receiveBlocks(conn)
	}
	conn, err := c.open(d, opSink, nil)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	n, err := sendBlocks(conn, d)
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return n, err
}

// Idle is open connections that have each made one round trip.
type Idle []net.Conn

// Hold opens n connections.
func (c Caller) Hold(n int) (Idle, error) {
	conns := make(Idle, n)
	err := Parallel(n, 16, func(i int) (err error) {
		conns[i], err = c.greet(make([]byte, messageSize))
		return err
	})
	if err != nil {
		conns.Close()
		return nil, err
	}
	return conns, nil
}

// Close closes all.
func (conns Idle) Close() {
	for _, conn := range conns {
		if conn != nil {
			conn.Close()
		}
	}
}

// RoundTrips keeps one message in flight on each connection, for d.
func (conns Idle) RoundTrips(d time.Duration) (Timings, error) {
	for _, conn := range conns {
		conn.SetDeadline(time.Now().Add(d + grace))
	}
	return Repeat(len(conns), d, func(worker int, message []byte) error {
		_, err := conns[worker].Write(message)
		if err == nil {
			_, err = io.ReadFull(conns[worker], message)
		}
		return err
	})
}

// Connects has each worker open a connection, make a round trip and close it, again and again for d.
func (c Caller) Connects(workers int, d time.Duration) (Timings, error) {
	return Repeat(workers, d, func(_ int, message []byte) error {
		conn, err := c.greet(message)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Repeat has each worker time op, at least once and until d has passed.
func Repeat(workers int, d time.Duration, op func(worker int, message []byte) error) (Timings, error) {
	timings, end := make([]Timings, workers), time.Now().Add(d)
	err := Parallel(workers, workers, func(worker int) error {
		message := make([]byte, messageSize)
		for began := time.Now(); began.Before(end) || timings[worker] == nil; began = time.Now() {
			if err := op(worker, message); err != nil {
				return err
			}
			timings[worker] = append(timings[worker], time.Since(began))
		}
		return nil
	})
	all := slices.Concat(timings...)
	slices.Sort(all)
	return all, err
}

// Parallel calls f for 0 to n-1 on so many workers, each of which stops at its first error.
func Parallel(n, workers int, f func(i int) error) error {
	errs := make([]error, workers)
	var running sync.WaitGroup
	for w := range workers {
		running.Go(func() {
			for i := w; i < n && errs[w] == nil; i += workers {
				errs[w] = f(i)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}
