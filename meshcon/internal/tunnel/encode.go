package tunnel

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
)

// maxText is how many characters of a text for people are sent. One takes at most
// 6 bytes in JSON and 4 in a header, so all the texts of a message fit well within its limit.
const maxText = refusal.MaxText

// encode returns the line for a message. Texts for people are cut, so that no error's
// words can make the peer drop the tunnel. What is still too large is an error.
func encode(m Message) ([]byte, error) {
	limit := MaxMessageSize
	if m.Hello != nil || m.State != nil || m.Token != nil || m.Sign != nil || m.Enrol != nil {
		limit = MaxHelloSize
	}
	m = m.clipped()
	line, err := json.Marshal(m)
	if len(line) >= limit {
		line, err = json.Marshal(m.reduced())
	}
	if err != nil {
		return nil, fmt.Errorf("encoding a control message: %w", err)
	}
	if len(line) >= limit {
		return nil, fmt.Errorf("a control message of %d bytes is over the limit of %d", len(line), limit)
	}
	return append(line, '\n'), nil
}

// clipped returns a copy of m with every text for people cut to maxText.
func (m Message) clipped() Message {
	state := func(s *State) { clip(&s.Reason, &s.Mesh.Problem) }
	profile := func(p *Profile) { clip(&p.Obstacle) }
	refused := func(r *refusal.Error) { clip(&r.Message) }
	m.Hello = edited(m.Hello, func(h *Hello) {
		clip(&h.Instance, &h.Build)
		state(&h.State)
	})
	m.State = edited(m.State, state)
	m.Welcome = edited(m.Welcome, func(w *Welcome) {
		clip(&w.Identity)
		profile(&w.Profile)
	})
	m.Profile = edited(m.Profile, profile)
	m.Certificate = edited(m.Certificate, func(c *Certificate) { c.Refusal = edited(c.Refusal, refused) })
	m.Warning = edited(m.Warning, refused)
	m.Refusal = edited(m.Refusal, refused)
	return m
}

// reduced returns what to send in place of a message that is too large, where the
// tunnel can go on without it. None of these admits a caller that m would not.
func (m Message) reduced() Message {
	m.Mesh = edited(m.Mesh, func(mesh *MeshConfig) {
		slog.Warn("too many Service ports select a workload to tell its agents, which will refuse callers that ask for one by name: select it from fewer",
			"identity", mesh.Identity.String(), "routes", len(mesh.Routes))
		mesh.Routes = nil
	})
	m.Certificate = edited(m.Certificate, func(c *Certificate) {
		*c = Certificate{Refusal: refusal.New(refusal.Limit, "the certificate chain is too large to send: check istiod's CA")}
	})
	return m
}

// edited returns a changed copy of *p, which is the sender's, or nil if p is.
func edited[T any](p *T, edit func(*T)) *T {
	if p == nil {
		return nil
	}
	changed := *p
	edit(&changed)
	return &changed
}

func clip(texts ...*string) {
	for _, text := range texts {
		*text = safetext.Printable(*text, maxText)
	}
}
