package host

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
)

const (
	resolvedName = "org.freedesktop.resolve1"
	// resolvedUpstream lists the nameservers that systemd-resolved itself asks.
	resolvedUpstream = "/run/systemd/resolve/resolv.conf"
	busTimeout       = 3 * time.Second
)

var resolvedStub = netip.MustParseAddrPort("127.0.0.53:53")

// resolved holds our link's settings in systemd-resolved.
type resolved struct {
	device *tun.Device
	bus    *dbus.Conn
}

// apply has resolved, if it runs, send the agent the names under domains.
// It reads the settings back each time, since NetworkManager clears those of a link that is not its own.
func (r *resolved) apply(domains []string) (running bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), busTimeout)
	defer cancel()
	owner := r.find(ctx)
	if owner == "" {
		return false, nil
	}
	type server struct {
		Family  int32
		Address []byte
	}
	type domain struct {
		Name      string
		OnlyRoute bool
	}
	list := []domain{{resolver.SearchDomain, false}}
	for _, name := range domains {
		list = append(list, domain{name, true})
	}
	manager := r.bus.Object(owner, "/org/freedesktop/resolve1")
	if r.count(ctx, manager, "DNS") == 1 && r.count(ctx, manager, "Domains") == len(list) {
		return true, nil
	}
	set := func(setting string, value any) error {
		return manager.CallWithContext(ctx, resolvedName+".Manager.SetLink"+setting, 0, int32(r.device.Index), value).Err
	}
	// Old versions lack these, and act as if they were off.
	_, _, _ = set("DefaultRoute", false), set("DNSSEC", "no"), set("DNSOverTLS", "no")
	if err = set("Domains", list); err == nil {
		err = set("DNS", []server{{unix.AF_INET, r.device.Ranges.Resolver().AsSlice()}})
	}
	if err != nil {
		return true, fmt.Errorf("systemd-resolved does not take the settings of %s: run the agent as root, or let polkit allow its user %s.set-*: %w", tun.Name, resolvedName, err)
	}
	return true, nil
}

// count returns the length of one of our link's lists, or 0 if it cannot be read.
func (r *resolved) count(ctx context.Context, manager dbus.BusObject, property string) int {
	var link dbus.ObjectPath
	var list []any
	if manager.CallWithContext(ctx, resolvedName+".Manager.GetLink", 0, int32(r.device.Index)).Store(&link) == nil {
		_ = r.bus.Object(manager.Destination(), link).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, resolvedName+".Link", property).Store(&list)
	}
	return len(list)
}

// find returns the bus name of the resolved that serves this network namespace, or nothing.
func (r *resolved) find(ctx context.Context) (owner string) {
	if r.bus == nil || !r.bus.Connected() {
		// A container may see its host's bus, where our link's index means another link.
		stub, err := new(net.Dialer).DialContext(ctx, "tcp", resolvedStub.String())
		if err != nil {
			return ""
		}
		_ = stub.Close()
		if r.bus, err = connectBus(ctx); err != nil {
			return ""
		}
	}
	_ = r.bus.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetNameOwner", 0, resolvedName).Store(&owner) // it fails if there is none
	return owner
}

// connectBus bounds the handshake by ctx, and not the connection's life.
func connectBus(ctx context.Context) (*dbus.Conn, error) {
	bus, err := dbus.SystemBusPrivate()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = bus.Close() })()
	if err = bus.Auth(nil); err == nil {
		err = bus.Hello()
	}
	if err != nil {
		_ = bus.Close()
		return nil, err
	}
	return bus, nil
}

func (r *resolved) disconnect() {
	if r.bus != nil {
		_ = r.bus.Close()
	}
}
