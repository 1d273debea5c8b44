package buffer

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestGetGivesRoomWithoutMuchWaste(t *testing.T) {
	for _, size := range []int{0, 1, 1 << 10, 1<<10 + 1, 100_000, 1 << maxShift, 1<<maxShift + 1} {
		b := Get(size)
		if b.Len() != 0 || b.Next != nil || cap(b.B) < size || cap(b.B) > max(2*size, 1<<minShift) {
			t.Errorf("Get(%d) has length %d and capacity %d", size, b.Len(), cap(b.B))
		}
		b.B, b.Next = append(b.B, 1), b
		b.Release()
	}
}

func TestAppendIsASlicesAppend(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got *Buffer
		var want []byte
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 100_000), 1, 20).Draw(t, "sizes") {
			p := bytes.Repeat([]byte{byte(i)}, size)
			got, want = got.Append(p), append(want, p...)
		}
		if !bytes.Equal(got.B, want) {
			t.Fatalf("got %d bytes that differ from the %d appended", got.Len(), len(want))
		}
		got.Release()
	})
}
