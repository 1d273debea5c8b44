package once

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestACauseThatTheRateHeldBackIsNewsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, refused := NewLimited(2), errors.New("refused")
		if !l.First("a", refused) || l.First("a", refused) || !l.First("b", refused) {
			t.Error("each cause must be news once, and a repeat must cost nothing")
		}
		if l.First("c", refused) {
			t.Error("the burst was exceeded")
		}
		time.Sleep(time.Second)
		if !l.First("c", refused) {
			t.Error("it is never logged")
		}
	})
}
