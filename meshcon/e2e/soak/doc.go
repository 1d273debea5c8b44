// Package soak holds a test, and no product code. It runs the built programs on a real control
// plane, under steady calls and a seeded random schedule of faults.
//
// Throughout, no byte may be wrong, no call may reach another workload or run twice, no cut may look
// like a clean end, and no object of the user's may be written. Connections that are open in a round
// of cuts must survive it. After each round of faults all must
// heal with no help, and status must agree with what calls see. At the end nothing may have leaked.
//
//	make soak SOAKFLAGS='-for 10m -seed 7'
package soak
