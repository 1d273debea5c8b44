package resume

import "github.com/meshcon/meshcon/internal/buffer"

// A backlog is the bytes that a stream has sent and may have to send again. They are numbered from the
// stream's first, and it holds those from start up to end.
type backlog struct {
	head, tail *buffer.Buffer
	start, end uint64
	size       int // the capacity of its chunks
}

// Chunks for small writes grow with the backlog, up to maxChunk, so that a busy stream seldom needs a new one.
const maxChunk = 16 << 10

// link adds a chunk, which the backlog then owns.
func (q *backlog) link(chunk *buffer.Buffer) {
	if q.tail == nil {
		q.head = chunk
	} else {
		q.tail.Next = chunk
	}
	q.tail = chunk
	q.end += uint64(len(chunk.B))
	q.size += cap(chunk.B)
}

// add copies p in. It fills the last chunk first, so that tiny writes cost no more memory than large ones.
func (q *backlog) add(p []byte) {
	if q.tail != nil {
		n := min(len(p), cap(q.tail.B)-len(q.tail.B))
		q.tail.B = append(q.tail.B, p[:n]...)
		q.end += uint64(n)
		p = p[n:]
	}
	if len(p) > 0 {
		q.link(buffer.Get(max(len(p), min(q.size, maxChunk))).Append(p))
	}
}

// trim frees the chunks that lie wholly before an offset.
func (q *backlog) trim(offset uint64) {
	for q.head != nil && q.start+uint64(len(q.head.B)) <= offset {
		chunk := q.head
		q.head = chunk.Next
		q.start += uint64(len(chunk.B))
		q.size -= cap(chunk.B)
		chunk.Release()
	}
	if q.head == nil {
		q.tail = nil
	}
}

// skip counts n bytes as sent without keeping them. What came before them is then of no use either.
func (q *backlog) skip(n int) {
	q.trim(q.end)
	q.end += uint64(n)
	q.start = q.end
}

// from yields the bytes from an offset on, which must be one that it holds.
func (q *backlog) from(offset uint64) func(yield func([]byte) bool) {
	return func(yield func([]byte) bool) {
		before := offset - q.start
		for chunk := q.head; chunk != nil; chunk = chunk.Next {
			n := min(before, uint64(len(chunk.B)))
			before -= n
			if rest := chunk.B[n:]; len(rest) > 0 && !yield(rest) {
				return
			}
		}
	}
}
