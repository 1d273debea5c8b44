package resolver

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"
)

const (
	headerSize = 12
	maxName    = 253
	maxMessage = 1<<16 - 1
	// ednsSize is the largest query that clients are told to send over UDP.
	ednsSize = 1232

	typeDS, typeDNSKEY dns.Type = 43, 48
)

// A query is a message with one question.
type query struct {
	raw      []byte
	header   dns.Header
	question dns.Question
	name     string // in lower case, without the final dot
	edns     bool
}

func parse(message []byte) (q query, err error) {
	var p dns.Parser
	q.raw = message
	if q.header, err = p.Start(message); err != nil {
		return q, err
	}
	if q.question, err = p.Question(); err != nil {
		return q, err
	}
	if _, err := p.Question(); !errors.Is(err, dns.ErrSectionDone) || q.header.Response {
		return q, errors.New("not a query with one question")
	}
	q.name = strings.TrimSuffix(strings.ToLower(q.question.Name.String()), ".")
	if p.SkipAllAnswers() == nil && p.SkipAllAuthorities() == nil {
		additional, err := p.AdditionalHeader()
		q.edns = err == nil && additional.Type == dns.TypeOPT
	}
	return q, nil
}

// standard is false for an update, a notification, or a question about the server itself.
func (q query) standard() bool { return q.header.OpCode == 0 && q.question.Class == dns.ClassINET }

// aboutZones reports whether the client is itself a resolver, on its way down from the root. To it, com is no Service.
func (q query) aboutZones() bool {
	return q.name == "" || !q.header.RecursionDesired || slices.Contains([]dns.Type{dns.TypeNS, dns.TypeSOA, typeDS, typeDNSKEY}, q.question.Type)
}

// malformed returns the reply to what parse refused. It is nil for a response, since two servers could trade errors for ever.
func (q query) malformed() []byte {
	if len(q.raw) < headerSize || q.header.Response {
		return nil
	}
	reply, _ := (&dns.Message{Header: q.replyHeader(dns.RCodeFormatError)}).Pack() // a header always packs
	return reply
}

func (q query) replyHeader(code dns.RCode) dns.Header {
	return dns.Header{
		ID: q.header.ID, OpCode: q.header.OpCode, RecursionDesired: q.header.RecursionDesired,
		Response: true, RecursionAvailable: true, RCode: code,
	}
}

// reply holds those of a name's records that have the asked type. With no SOA in it, nobody caches a name's absence.
func (q query) reply(code dns.RCode, records ...dns.ResourceBody) []byte {
	m := dns.Message{Header: q.replyHeader(code), Questions: []dns.Question{q.question}}
	for _, record := range records {
		if q.question.Type == typeOf(record) || q.question.Type == dns.TypeALL {
			header := dns.ResourceHeader{Name: q.question.Name, Class: dns.ClassINET, TTL: uint32(ttl / time.Second)}
			m.Answers = append(m.Answers, dns.Resource{Header: header, Body: record})
		}
	}
	if q.edns {
		var header dns.ResourceHeader
		_ = header.SetEDNS0(ednsSize, dns.RCodeSuccess, false) // never fails
		m.Additionals = []dns.Resource{{Header: header, Body: &dns.OPTResource{}}}
	}
	reply, err := m.Pack()
	if err != nil {
		return q.malformed()
	}
	return reply
}

func typeOf(record dns.ResourceBody) dns.Type {
	switch record.(type) {
	case *dns.AResource:
		return dns.TypeA
	case *dns.AAAAResource:
		return dns.TypeAAAA
	default:
		return dns.TypePTR
	}
}

func records(addrs []netip.Addr) (all []dns.ResourceBody) {
	for _, addr := range addrs {
		if addr.Is4() {
			all = append(all, &dns.AResource{A: addr.As4()})
		} else {
			all = append(all, &dns.AAAAResource{AAAA: addr.As16()})
		}
	}
	return all
}
