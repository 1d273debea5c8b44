package datagram

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

// decode feeds a stream to a decoder in pieces of one size.
func decode(t *testing.T, stream []byte, piece int) (datagrams []string, drops []Drop, err error) {
	var d decoder
	for p := range slices.Chunk(stream, piece) {
		p = bytes.Clone(p)
		err = d.write(p, func(payload []byte) error {
			datagrams = append(datagrams, string(payload))
			return nil
		}, func(why Drop) { drops = append(drops, why) })
		if err != nil {
			break
		}
		clear(p) // a writer reuses its buffer
		if len(d.partial) > 3*maxVarint+MaxSize {
			t.Fatalf("the decoder holds %d bytes", len(d.partial))
		}
	}
	return datagrams, drops, err
}

func TestBoundariesSurviveAnySplit(t *testing.T) {
	var stream []byte
	var want []string
	for i, size := range []int{0, 1, 62, 63, 0, 16382, 16383, MaxSize, 0} {
		payload := bytes.Repeat([]byte{byte(i)}, size)
		stream, want = AppendCapsule(stream, payload), append(want, string(payload))
	}
	for _, piece := range []int{1, 2, 7, 1000, len(stream)} {
		if got, drops, err := decode(t, stream, piece); !slices.Equal(got, want) || len(drops) > 0 || err != nil {
			t.Errorf("in pieces of %d: %d datagrams, dropped %v, %v", piece, len(got), drops, err)
		}
	}
}

func TestCapsulesOfOtherWriters(t *testing.T) {
	const next = "\x00\x03\x00ok"
	for _, c := range []struct {
		name, stream string
		want         []string
		drops        []Drop
		err          error
	}{
		{"integers that are longer than need be", "\x40\x00\xc0\x00\x00\x00\x00\x00\x00\x03\x40\x00a" + next, []string{"a", "ok"}, nil, nil},
		{"an unknown type", "\x17\x02ab" + next, []string{"ok"}, nil, nil},
		{"an unknown context", "\x00\x02\x02a" + next, []string{"ok"}, []Drop{DropMalformed}, nil},
		{"one byte too many", "\x00\x80\x00\xff\xe5" + string(make([]byte, MaxSize+2)) + next, []string{"ok"}, []Drop{DropTooLarge}, nil},
		{"an endless length", "\x00\xff\xff\xff\xff\xff\xff\xff\xff" + string(make([]byte, 1<<20)), nil, []Drop{DropTooLarge}, nil},
		{"no context", "\x00\x00" + next, nil, []Drop{DropMalformed}, errMalformed},
	} {
		got, drops, err := decode(t, []byte(c.stream), 5)
		if !slices.Equal(got, c.want) || !slices.Equal(drops, c.drops) || !errors.Is(err, c.err) {
			t.Errorf("%s: got %q, dropped %v, %v", c.name, got, drops, err)
		}
	}
}

// What a stream holds does not depend on how it is split, and encodes back to itself.
func FuzzCapsules(f *testing.F) {
	f.Add([]byte("\x00\x03\x00ok\x17\x02ab\x00\x01\x00\x00\x00"), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		whole, _, wholeErr := decode(t, stream, len(stream)+1)
		split, _, splitErr := decode(t, stream, int(piece)+1)
		if !slices.Equal(whole, split) || !errors.Is(wholeErr, splitErr) {
			t.Fatalf("whole: %q, %v; split: %q, %v", whole, wholeErr, split, splitErr)
		}
		var encoded []byte
		for _, payload := range whole {
			encoded = AppendCapsule(encoded, []byte(payload))
		}
		if again, _, _ := decode(t, encoded, 3); !slices.Equal(again, whole) {
			t.Errorf("%q became %q", whole, again)
		}
	})
}
