// Package simulation holds a test, and no product code. It runs the agent's real pool against
// replicas made of the real admission and roster, over a simulated network and clock and without TLS.
// Each seed draws a schedule of faults. Once they stop, the workload must recover in the promised time.
// Other schedules only cut the path, under open connections, which must survive with every byte right.
//
//	go test ./meshcon/gateway/internal/simulation -schedules 10000
//	go test ./meshcon/gateway/internal/simulation -seed 4711 -schedules 1 -count 50 -v
//
// A seed fixes the faults. The product's own jitter and Go's scheduling still vary, hence -count.
package simulation
