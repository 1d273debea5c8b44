// Package resume lets a stream outlive its tunnel, and move from one tunnel to another.
//
// The tunnels between one agent and one replica form a [Bundle]. A stream of the bundle is carried by
// one ordinary stream at a time, its leg. The leg holds the connection's bytes and nothing else, so it
// costs no framing. Whoever sends keeps a copy until the other end confirms that its reader has taken them.
//
// The first request gives the stream a number: odd from the agent, and even from the replica. Each tunnel
// has one more stream, which the agent opens, and on which both ends send notes about those numbers (see
// notes.go). Ending it says that the tunnel is being closed on purpose, and that its streams are not to be held.
//
// When a leg's tunnel fails, the stream is detached: its reads and writes wait. The end that first opened it
// then opens a new leg on any tunnel of the bundle; the other end can only ask for that, by a note. The request
// and its answer say how many bytes each end has received, and each sends the rest again. Legs are numbered, and
// a higher number fences all before it. If there is no new leg by the end of the hold, the owner sees the failure.
//
// Who may add a tunnel to a bundle is decided by admission, not here.
package resume
