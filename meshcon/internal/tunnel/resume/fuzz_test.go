package resume

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A peer sends any notes, and asks for any legs, for one stream. The other end must not panic, hang or keep
// memory. Whatever a new leg brings must be the stream's own bytes, from the offset that was agreed.
func FuzzAPeerThatSaysAnything(f *testing.F) {
	f.Add(note{noteAck, 1, 500}.appendTo(nil), uint64(1), uint64(1), uint64(0), uint64(0), false)
	f.Add(note{noteAck, 1, everything}.appendTo(nil), uint64(1), uint64(1), uint64(10), uint64(0), true)
	f.Add(note{noteMove, 1, 0}.appendTo(note{noteHurry, 1, 0}.appendTo(nil)), uint64(1), uint64(7), uint64(3000), uint64(0), true)
	f.Add(note{noteGone, 1, 0}.appendTo([]byte{}), uint64(1), uint64(1), uint64(0), uint64(0), false)
	f.Add([]byte("not a whole note"), uint64(1), uint64(1), uint64(1<<40), uint64(0), false)
	f.Add([]byte{}, uint64(1), uint64(0), uint64(0), uint64(1<<62), true)
	f.Add([]byte{}, uint64(2), uint64(1), uint64(0), uint64(0), false)
	sent := make([]byte, 5000)
	for i := range sent {
		sent[i] = byte(i * i >> 3)
	}
	f.Fuzz(func(t *testing.T, notes []byte, id, number, received, kept uint64, cut bool) {
		test(t, ample, func(t *testing.T, r *rig) {
			first, second := r.connect(), r.connect()
			opener, acceptor := r.open(first.agent)
			defer opener.Reset()
			defer acceptor.Reset()
			for at := 0; at < len(sent); at += 1000 {
				_, _ = acceptor.Write(sent[at : at+1000])
			}
			_ = acceptor.CloseWrite()
			pass(time.Second)
			// From here on, only the test speaks for the agent.
			second.agent.notes.stream.Deliver(nowhere{})
			r.agent.mu.Lock()
			second.agent.stopNotes()
			second.agent.abandoned = true
			r.agent.mu.Unlock()
			if cut {
				first.cut()
			}
			_, _ = second.agent.notes.stream.Write(notes)
			pass(time.Second)

			leg, err := second.agent.Session.Open(tunnel.Request{
				Authority: legAuthority, Header: append(offsets{received, kept}.header(), field(headerStream, id), field(headerLeg, number)),
			})
			if err != nil {
				t.Fatal(err)
			}
			defer leg.Reset()
			if leg.Await(t.Context()) != nil {
				return
			}
			peer, _ := offsetsIn(leg.ResponseHeader())
			got, err := io.ReadAll(leg)
			want := sent[min(max(received, peer.kept), uint64(len(sent))):]
			if id != 1 || number == 0 || kept > 0 || !bytes.HasPrefix(want, got) || err == nil && len(got) != len(want) {
				t.Errorf("leg %d of stream %d brought %d bytes and %v, want the last %d", number, id, len(got), err, len(want))
			}
		})
	})
}
