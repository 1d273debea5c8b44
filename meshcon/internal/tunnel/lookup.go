package tunnel

// LookupAuthority marks a stream that asks whether a name is that of a Service which the workload may
// call. No [Target] has port 0. The replica accepts and closes the stream if so, and otherwise refuses it.
const LookupAuthority = "lookup:0"

// LookupRequest opens the stream for a lookup, which needs [FeatureLookup].
func LookupRequest(name string) Request {
	return Request{Authority: LookupAuthority, Header: with(nil, headerName, name)}
}

// LookupIn is the inverse of [LookupRequest]. The target has no port.
func LookupIn(req Request) (t Target, ok bool) {
	return Target{Name: req.Header.Get(headerName)}, req.Authority == LookupAuthority
}
