package resume

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"time"
)

// notesAuthority marks a tunnel's stream of notes. No call has port 0.
const notesAuthority = "notes:0"

// A note is one byte for its kind, and then a stream's number and an offset, as big-endian 64-bit numbers.
type note struct {
	kind       noteKind
	id, offset uint64
}

const noteSize = 17

// Kinds that are not listed here are ignored.
type noteKind byte

const (
	// noteAck confirms the stream's bytes before the offset. Its clean end counts as one more.
	noteAck noteKind = 1
	// noteHurry asks that the stream's bytes be confirmed sooner, since the sender is short of room.
	noteHurry noteKind = 2
	// noteMove asks the stream's opener for a new leg, on the tunnel that brings the note.
	noteMove noteKind = 3
	// noteGone says that the stream will get no new leg.
	noteGone noteKind = 4
)

// everything is the offset that a stream confirms once it will never ask for bytes again.
const everything = math.MaxUint64

func (n note) appendTo(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(append(b, byte(n.kind)), n.id), n.offset)
}

// notes are those that a tunnel has yet to send. No goroutine waits for them, since most tunnels are idle.
type notes struct {
	stream  carrier // nil at a replica until the agent has opened it
	queue   []note
	due     []*stream // those with bytes to confirm
	timer   *time.Timer
	scratch [noteSize]byte
	room    int // how much more can be written without waiting for the peer
	// armed says that the timer runs or that its function does, and urgent that it must not wait for ackDelay.
	armed, urgent, sending bool
}

func (t *Tunnel) startNotes(stream carrier) {
	t.notes.stream = stream
	stream.Deliver(&noteReader{tunnel: t})
	t.schedule(true)
}

func (t *Tunnel) stopNotes() {
	n := &t.notes
	n.queue, n.due = nil, nil
	if n.timer != nil {
		n.timer.Stop()
	}
}

// send queues a note.
func (t *Tunnel) send(kind noteKind, id uint64) {
	if t.takesNotes() {
		t.notes.queue = append(t.notes.queue, note{kind: kind, id: id})
		t.schedule(true)
	}
}

// confirm has the next notes say how far a stream has been read.
func (t *Tunnel) confirm(s *stream, urgent bool) {
	if t.takesNotes() {
		t.notes.due = append(t.notes.due, s)
		t.schedule(urgent)
	}
}

func (t *Tunnel) takesNotes() bool {
	if !t.lost && len(t.notes.queue)+len(t.notes.due) >= maxNotes {
		t.stopNotes()
		go t.Close()
		return false
	}
	return !t.lost
}

func (t *Tunnel) schedule(urgent bool) {
	n := &t.notes
	hastened := urgent && !n.urgent
	n.urgent = n.urgent || urgent
	if n.stream == nil || n.sending || len(n.queue)+len(n.due) == 0 || n.armed && !hastened {
		return
	}
	n.armed = true
	wait := ackDelay
	if n.urgent {
		wait = 0
	}
	if n.timer == nil {
		n.timer = time.AfterFunc(wait, t.flush)
	} else {
		n.timer.Reset(wait)
	}
}

func (t *Tunnel) flush() {
	t.b.mu.Lock()
	defer t.b.mu.Unlock()
	n := &t.notes
	if n.armed = false; n.sending || t.lost {
		return
	}
	out := make([]byte, 0, noteSize*(len(n.queue)+len(n.due)))
	for _, s := range n.due {
		out = note{noteAck, s.id, s.confirmation()}.appendTo(out)
	}
	for _, queued := range n.queue {
		out = queued.appendTo(out)
	}
	n.queue, n.due, n.urgent, n.sending = nil, nil, false, true
	t.b.mu.Unlock()
	_, _ = n.stream.Write(out) // this fails only as the tunnel ends, and a new leg starts by saying the same
	room := n.stream.AwaitRoom()
	t.b.mu.Lock()
	n.room, n.sending = room, false
	t.schedule(false)
}

// confirmNow is an urgent confirm that writes the note itself, if that cannot make it wait: it may run on the goroutine
// that reads the tunnel. Waking another for each note cost a bulk transfer a tenth of its speed. It unlocks the bundle meanwhile.
func (s *stream) confirmNow() {
	t := s.leg.tunnel
	n := &t.notes
	if n.sending || n.room < noteSize || t.lost {
		s.confirm(true)
		return
	}
	n.room, n.sending = n.room-noteSize, true
	out := note{noteAck, s.id, s.received.Load()}.appendTo(n.scratch[:0])
	s.b.mu.Unlock()
	_, _ = n.stream.Write(out) // as in flush
	s.b.mu.Lock()
	n.sending = false
	n.armed = n.armed && !n.urgent // an urgent note that came meanwhile must not wait for the timer
	t.schedule(false)
}

// A noteReader acts on notes as they arrive. It is the sink of their stream.
type noteReader struct {
	tunnel  *Tunnel
	partial [noteSize]byte
	filled  int
}

func (r *noteReader) TryWrite(p []byte) int {
	b := r.tunnel.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for rest := p; len(rest) > 0; {
		n := copy(r.partial[r.filled:], rest)
		rest = rest[n:]
		if r.filled += n; r.filled == noteSize {
			r.filled = 0
			r.tunnel.act(note{noteKind(r.partial[0]), binary.BigEndian.Uint64(r.partial[1:]), binary.BigEndian.Uint64(r.partial[9:])})
		}
	}
	return len(p)
}

func (r *noteReader) Write(p []byte) (int, error) { return r.TryWrite(p), nil }

func (r *noteReader) End(err error) {
	t := r.tunnel
	t.b.mu.Lock()
	defer t.b.mu.Unlock()
	if errors.Is(err, io.EOF) || t.Err() == nil && !t.lost { // or else the peer has refused or reset the stream alone
		t.abandon()
	}
}

func (*noteReader) Broken(error) {}

func (t *Tunnel) act(n note) {
	s := t.b.streams[n.id]
	if s == nil {
		if n.kind == noteMove {
			t.send(noteGone, n.id)
		}
		return
	}
	switch n.kind {
	case noteAck:
		s.confirmed(n.offset)
	case noteHurry:
		s.hurried.Store(true)
		s.leg.tunnel.confirm(s, true)
	case noteMove:
		if t.b.ours(s.id) && s.accepted && !t.lost {
			s.moveTo(t)
		}
	case noteGone:
		s.giveUp(errForgotten)
	}
}
