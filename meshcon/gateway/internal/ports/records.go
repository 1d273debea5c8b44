package ports

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const (
	// The records follow a salt. Each is a port number, and then its owner's mark.
	recordSize = 2 + len(mark{})
	// maxPorts is how many records fit in an annotation, which holds 256 KiB.
	maxPorts = 24000
)

// A mark is a salted hash of an owner, which stands for it in a record. The zero mark is nobody's.
type mark [6]byte

// udpPrefix begins the mark of every UDP port, since a record has no other place for the protocol.
// A TCP port's mark may begin so by chance. That costs only a UDP socket while it rests.
const udpPrefix = 'U'

func (m mark) isUDP() bool { return m[0] == udpPrefix }

// A salt keeps a tenant from choosing names that have another's mark.
type salt [16]byte

func (t *Table) markOf(o Owner) mark {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x/%s/%s/%s", t.salt, o.Workload, o.Port, o.Service))
	if o.Port.Protocol == tunnel.UDP {
		sum[0] = udpPrefix
	}
	return mark(sum[:len(mark{})])
}

// records returns those of every port that is not free, and the table's version.
func (t *Table) records() (records []byte, version uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	records = append(records, t.salt[:]...)
	for number, s := range t.byNumber {
		records = append(binary.BigEndian.AppendUint16(records, number), s.mark[:]...)
	}
	return records, t.version
}

// recorded reports whether the ledger holds all ports of a workload.
func (t *Table) recorded(workload discovery.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.byWorkload[workload], func(s *slot) bool { return s.version > t.recordedVersion })
}

func (t *Table) setRecorded(version uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recordedVersion = version
}

// restore rests the ports in an earlier process's records. An empty table takes their salt.
// Marks with any other salt match no owner, so those ports only rest.
func (t *Table) restore(records []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(records) < len(salt{}) {
		return
	}
	if len(t.byNumber) == 0 {
		t.salt = salt(records)
	}
	for record := range slices.Chunk(records[len(salt{}):], recordSize) {
		if len(record) == recordSize {
			t.inherit(binary.BigEndian.Uint16(record), mark(record[2:]))
		}
	}
}

// Reserve rests a port that an earlier process at this address has left in a slice.
// It reports whether the number is in the table's range.
func (t *Table) Reserve(owner Owner, number uint16) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.inherit(number, t.markOf(owner))
	if s != nil && s.Owner == (Owner{}) {
		t.assign(s, owner)
	}
	return t.cfg.Range.Contains(number)
}

// inherit rests a port for the owner that has this mark. If two are said to have had it, neither gets it back.
func (t *Table) inherit(number uint16, m mark) *slot {
	s := t.byNumber[number]
	switch {
	case s != nil && s.mark != m:
		if t.inherited[s.mark] == s {
			delete(t.inherited, s.mark)
		}
		nobodys := mark{}
		if s.mark.isUDP() {
			nobodys[0] = udpPrefix
		}
		s.mark = nobodys
	case s == nil && t.cfg.Range.Contains(number) && len(t.byNumber) < maxPorts:
		s = &slot{number: number, mark: m}
		t.byNumber[number], t.inherited[m] = s, s
		t.beginRest(s)
	}
	return s
}
