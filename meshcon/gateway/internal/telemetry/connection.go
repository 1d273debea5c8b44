package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A Connection is what is known of one connection, or of one UDP flow. It ends with [Telemetry.Carry]
// or [Telemetry.Fail], either of which writes its line in the access log.
type Connection struct {
	Flow
	Began  time.Time
	Source netip.AddrPort
	// Caller is the Pod or the workload that calls, if known.
	Caller         string
	callerServices string
	// Identity is who the agent, at either end, proved to be.
	Identity string
	// Target is what was asked for, and Backend the endpoint or instance that was tried last.
	Target, Backend string
	// Service is the one that Target led to, if Target is an address or an alias.
	Service  discovery.Key
	Protocol tunnel.Protocol
}

// Carry counts a connection, with the meter that it returns, until done is called.
func (t *Telemetry) Carry(c *Connection) (_ *relay.Meter, done func(relay.Result)) {
	t.nameCaller(c)
	traffic := t.trafficOf(c.Flow)
	traffic.Total.Add(1)
	traffic.Open.Add(1)
	return &traffic.Meter, func(result relay.Result) {
		traffic.Open.Add(-1)
		t.ended(c, result)
	}
}

func (t *Telemetry) ended(c *Connection, result relay.Result) {
	end := "closed"
	if refused, revoked := errors.AsType[*refusal.Error](result.Err); revoked {
		end = "revoked"
		t.count(c, refused)
	} else if result.Err != nil {
		end = "reset"
	}
	t.logConnection(c, end, result)
}

// Fail records a connection that reached no backend.
func (t *Telemetry) Fail(c *Connection, err error) {
	t.nameCaller(c)
	refused := refusal.As(err)
	end := "refused"
	if refused == nil {
		refused, end = refusal.New(refusal.Other, "%v", err), "reset"
	}
	t.count(c, refused)
	t.logConnection(c, end, relay.Result{Err: refused})
}

// Drop counts a datagram that was dropped.
func (t *Telemetry) Drop(path Path, why datagram.Drop) {
	t.dropped.WithLabelValues(string(path), string(why)).Inc()
}

func (t *Telemetry) count(c *Connection, r *refusal.Error) {
	t.failed.WithLabelValues(string(c.Path), string(r.Reason.Known())).Inc()
	t.remember(Refusal{What: string(c.Path), Workload: c.Workload, Source: c.Source, Identity: c.Identity}, r)
}

func (t *Telemetry) logConnection(c *Connection, end string, result relay.Result) {
	if !t.accessLog {
		return
	}
	attrs := make([]slog.Attr, 0, 16)
	text := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	text("path", string(c.Path))
	text("workload", keyText(c.Workload))
	text("source", addrText(c.Source))
	text("caller", c.Caller)
	text("caller_services", c.callerServices)
	text("identity", c.Identity)
	text("target", c.Target)
	text("protocol", string(c.Protocol))
	text("service", keyText(c.Service))
	text("backend", c.Backend)
	attrs = append(attrs, slog.Int64("sent", result.Sent), slog.Int64("received", result.Received),
		slog.Float64("seconds", time.Since(c.Began).Round(time.Microsecond).Seconds()), slog.String("end", end))
	if result.Err != nil {
		text("error", result.Err.Error())
	}
	t.log.LogAttrs(context.Background(), slog.LevelInfo, "connection", attrs...)
}

func keyText(key discovery.Key) string {
	if key.Name == "" {
		return ""
	}
	return key.String()
}

func addrText(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
