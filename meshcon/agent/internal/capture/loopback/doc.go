// Package loopback makes a command's network namespace and its machine seem to share their loopback addresses. It is for Linux.
//
// No packet can cross between two loopback devices. So wherever a program listens on one side,
// the agent listens at the same address on the other, and carries what arrives there.
package loopback
