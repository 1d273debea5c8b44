package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
)

// addressHeadStart is how long one address of a name is tried alone. It is RFC 8305's.
const addressHeadStart = 250 * time.Millisecond

type attempt func(context.Context) (net.Conn, error)

// race returns the first connection that an attempt makes, and an error for each attempt: all nil unless all failed.
// An attempt starts when an earlier one fails, or when the one before it has had its head start.
func race(ctx context.Context, headStart time.Duration, attempts ...attempt) (net.Conn, []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, errs := make(chan net.Conn), make([]error, len(attempts))
	var winner net.Conn
	for started, ended := 0, 0; ended < started || winner == nil && started < len(attempts); {
		var turnOver <-chan time.Time
		if i := started; winner == nil && i < len(attempts) {
			started, turnOver = started+1, time.After(headStart)
			go func() {
				var conn net.Conn
				conn, errs[i] = attempts[i](ctx)
				results <- conn
			}()
		}
		select {
		case <-turnOver:
		case conn := <-results:
			ended++
			if winner == nil && conn != nil {
				winner = conn
				cancel()
			} else if conn != nil {
				_ = conn.Close()
			}
		}
	}
	if winner != nil {
		clear(errs)
	}
	return winner, errs
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return direct.Dial(ctx, "tcp", addr)
}

// dialSpread tries a name's addresses in random order. The resolver's order would
// send every tunnel to one replica, and every redial into the same dead address.
func dialSpread(ctx context.Context, addr string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ips, err := direct.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	if len(ips) == 0 {
		return nil, errors.New(host + " has no address")
	}
	return dialAny(ctx, dialTCP, ips, port)
}

func dialAny(ctx context.Context, dial dialFunc, ips []string, port string) (net.Conn, error) {
	order := shuffled(ips)
	var attempts []attempt
	for _, ip := range order {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) { return dial(ctx, net.JoinHostPort(ip, port)) })
	}
	conn, errs := race(ctx, addressHeadStart, attempts...)
	if conn == nil {
		return nil, errs[slices.Index(order, ips[0])] // the same one each time, so that it is logged once
	}
	return conn, nil
}

// shuffled alternates the address families, so that a family with no route costs one head start at most.
func shuffled(ips []string) []string {
	order := slices.Clone(ips)
	rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for i := 1; i < len(order); i++ {
		otherFamily := func(ip string) bool { return strings.Contains(ip, ":") != strings.Contains(order[i-1], ":") }
		if j := slices.IndexFunc(order[i:], otherFamily); j > 0 {
			order[i], order[i+j] = order[i+j], order[i]
		}
	}
	return order
}
