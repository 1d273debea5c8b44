package names

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// recordSize holds any name of three labels. It divides a page, so a kill cannot leave half a record.
const recordSize = 256

// A store is a file with one record for each slot: the name, padded with zero bytes.
// It is never synced, since a reboot empties the caches that it is kept for.
type store struct{ file *os.File }

// Keep reads what an earlier run left in a file, and writes each new name there. Call it before any other method.
func (b *Book) Keep(file *os.File) error {
	data, err := io.ReadAll(io.LimitReader(file, int64(len(b.slots))*recordSize))
	if err != nil {
		return err
	}
	for slot := range len(data) / recordSize {
		name := string(bytes.TrimRight(data[slot*recordSize:][:recordSize], "\x00"))
		if usable(slot) && tunnel.IsDomain(name) && b.byName[name] == nil {
			b.put(slot, name)
		}
	}
	b.store = &store{file}
	return nil
}

func (s *store) write(slot int, name string) error {
	if s == nil {
		return nil
	}
	var record [recordSize]byte
	copy(record[:], name)
	if _, err := s.file.WriteAt(record[:], int64(slot)*recordSize); err != nil {
		return fmt.Errorf("storing a name's address: %w", err)
	}
	return nil
}
