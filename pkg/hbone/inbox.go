package hbone

import "github.com/meshcon/meshcon/internal/buffer"

const maxChunk = 64 << 10

// An inbox holds a stream's unread bytes. Every chunk but the last is full, so tiny frames cost no
// more memory than large ones.
type inbox struct {
	head, tail *buffer.Buffer
	offset     int // into head
}

func (q *inbox) empty() bool { return q.head == nil }

// push copies p in, and returns the capacity that this added.
func (q *inbox) push(p []byte) (added int) {
	for len(p) > 0 {
		if q.tail == nil || len(q.tail.B) == cap(q.tail.B) {
			chunk := buffer.Get(min(len(p), maxChunk))
			added += cap(chunk.B)
			if q.tail == nil {
				q.head = chunk
			} else {
				q.tail.Next = chunk
			}
			q.tail = chunk
		}
		n := min(len(p), cap(q.tail.B)-len(q.tail.B))
		q.tail.B = append(q.tail.B, p[:n]...)
		p = p[n:]
	}
	return added
}

// pop removes the first chunk, and returns it with its unread part.
func (q *inbox) pop() (*buffer.Buffer, []byte) {
	chunk := q.head
	unread := chunk.B[q.offset:]
	q.head, q.offset = chunk.Next, 0
	if q.head == nil {
		q.tail = nil
	}
	return chunk, unread
}

// read moves bytes into p, and returns their number and the capacity that this freed.
func (q *inbox) read(p []byte) (n, freed int) {
	for n < len(p) && !q.empty() {
		m := copy(p[n:], q.head.B[q.offset:])
		n += m
		if q.offset += m; q.offset == len(q.head.B) {
			chunk, _ := q.pop()
			freed += cap(chunk.B)
			chunk.Release()
		}
	}
	return n, freed
}

// clear drops everything, and returns the capacity that this freed.
func (q *inbox) clear() (freed int) {
	for !q.empty() {
		chunk, _ := q.pop()
		freed += cap(chunk.B)
		chunk.Release()
	}
	return freed
}
