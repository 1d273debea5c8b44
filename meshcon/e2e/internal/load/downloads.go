package load

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// During keeps n downloads going, and returns the bytes a second that arrive while window runs.
// It calls that after warmUp. Then it resets the downloads, since on a lossy link they would take
// minutes to drain.
func (c Caller) During(n int, warmUp time.Duration, window func() error) (float64, error) {
	const endless = time.Hour
	conns := make(Idle, n)
	defer conns.Close()
	err := Parallel(n, n, func(i int) (err error) {
		conns[i], err = c.open(endless, opSource, binary.BigEndian.AppendUint64(nil, uint64(endless)))
		return err
	})
	if err != nil {
		return 0, err
	}
	var arrived counter
	ended := make(chan error)
	go func() {
		ended <- Parallel(n, n, func(i int) error {
			_, err := io.Copy(&arrived, conns[i])
			if errors.Is(err, net.ErrClosed) {
				return nil
			}
			return cmp.Or(err, io.ErrUnexpectedEOF)
		})
	}()
	time.Sleep(warmUp)
	before, began := arrived.Load(), time.Now()
	err = window()
	rate := float64(arrived.Load()-before) / time.Since(began).Seconds()
	for _, conn := range conns {
		_ = conn.(*net.TCPConn).SetLinger(0) // it may have failed, which its reader reports
	}
	conns.Close()
	return rate, cmp.Or(err, <-ended)
}

// A counter counts the bytes that are written to it.
type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}
