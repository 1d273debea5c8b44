package hbone

import (
	"fmt"

	"golang.org/x/net/http2"
)

// handle acts on any frame but DATA.
func (r *receiver) handle(f http2.Frame) error {
	switch f := f.(type) {
	case *http2.HeadersFrame:
		r.block = headerBlock{endStream: f.StreamEnded()}
		return r.onFragment(f.StreamID, f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return r.onFragment(f.StreamID, f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.WindowUpdateFrame:
		return r.onWindowUpdate(f)
	case *http2.RSTStreamFrame:
		return r.onReset(f)
	case *http2.SettingsFrame:
		return r.onSettings(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			r.queued(r.framer.WritePing(true, f.Data))
		} else if r.pingAnswered(f.Data) {
			return nil
		}
	case *http2.GoAwayFrame:
		r.onGoAway(f)
	case *http2.PushPromiseFrame:
		return protocolError("PUSH_PROMISE")
	}
	return r.idleFrame(f.Header().Type.String())
}

func (r *receiver) onWindowUpdate(f *http2.WindowUpdateFrame) error {
	credit := int(f.Increment)
	if f.StreamID == 0 {
		if r.out.window > maxFlowWindow-credit {
			return flowError("the connection's window overflows")
		}
		r.out.window += credit
		r.nextTurn()
		return nil
	}
	s, err := r.find(f.StreamID)
	if s == nil {
		return err
	}
	if s.sendWindow > maxFlowWindow-credit {
		return r.breakStream(s, http2.ErrCodeFlowControl, "too much window")
	}
	s.sendWindow += credit
	s.changed.Broadcast()
	return nil
}

func (r *receiver) onReset(f *http2.RSTStreamFrame) error {
	s, err := r.find(f.StreamID)
	if s == nil {
		return err
	}
	early := !s.answered && !r.ours(s.id)
	switch {
	case f.ErrCode == http2.ErrCodeRefusedStream && !s.answered && r.ours(s.id):
		s.abort(unprocessed())
	case f.ErrCode == http2.ErrCodeNo && s.gotEnd:
		// The peer has said everything and wants nothing more: a close, not a failure.
		s.sentEnd = true
		s.changed.Broadcast()
	default:
		s.abort(resetError(f.ErrCode))
	}
	s.remove()
	if early {
		return r.earlyReset()
	}
	return nil
}

func (r *receiver) onSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		if now := r.now(); r.pings.count == 0 {
			r.pings.sample(now, now) // our SETTINGS left when the Conn was born
		}
		return r.idleFrame("SETTINGS")
	}
	window := r.peer.window
	err := f.ForeachSetting(func(s http2.Setting) error {
		if err := s.Valid(); err != nil {
			return err
		}
		switch s.ID {
		case http2.SettingMaxConcurrentStreams:
			r.peer.maxStreams = int(min(s.Val, maxStreamID))
		case http2.SettingMaxFrameSize:
			r.peer.frameSize = int(min(s.Val, maxFrameSize))
		case http2.SettingInitialWindowSize:
			window = int(s.Val)
		case http2.SettingHeaderTableSize:
			r.out.encoder.SetMaxDynamicTableSize(s.Val)
		default:
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Applied once for the frame, however often it repeats the setting: this visits every stream.
	if change := window - r.peer.window; change != 0 {
		r.peer.window = window
		for _, s := range r.streams {
			if change > 0 && s.sendWindow > maxFlowWindow-change {
				return flowError("a stream's window overflows")
			}
			s.sendWindow += change
			s.changed.Broadcast()
		}
	}
	r.queued(r.framer.WriteSettingsAck())
	if !r.greeted {
		r.greeted = true
		r.rearm()
	}
	return r.idleFrame("SETTINGS")
}

func (r *receiver) onGoAway(f *http2.GoAwayFrame) {
	r.goAwayReceived = true
	r.retire()
	if f.ErrCode == silenceCode {
		r.farewell = timeoutError("the peer closed the connection, since it heard nothing from this end")
	} else if f.ErrCode != http2.ErrCodeNo {
		r.farewell = fmt.Errorf("%w: %v %.200q", errPeerClosed, f.ErrCode, f.DebugData())
	}
	for id, s := range r.streams {
		if r.ours(id) && id > f.LastStreamID && !s.answered {
			s.abort(unprocessed())
			s.remove()
		}
	}
}
