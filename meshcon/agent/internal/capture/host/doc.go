// Package host leads a whole Linux machine's cluster traffic and DNS queries to a TUN device.
//
// It edits no file of the machine's. The device, its routes and its settings in systemd-resolved
// vanish with the process. Routing rules outlive a kill, but then lead only to empty tables.
package host
