// Package namespace starts a command in Linux namespaces where its only network is a TUN device that the agent reads.
//
// A Go program cannot enter a user namespace, so the agent's own program is started again inside. That process
// sets up the network and the mounts, passes the device out, gives up its capabilities, and becomes the
// command. So the command is the agent's own child, with its terminal and its signals. Beside it stays a
// helper, which makes the sockets that the agent needs inside.
package namespace
