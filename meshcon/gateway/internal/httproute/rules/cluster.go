package rules

import (
	"fmt"
	"strconv"
	"strings"
)

// A Cluster is Envoy's word for where a route leads: a port of a host, or of one subset of it.
type Cluster struct {
	Host   string
	Port   uint16
	Subset string
}

// ParseCluster reads one of istiod's names. It returns any other as a host with no port.
func ParseCluster(name string) Cluster {
	if parts := strings.Split(name, "|"); len(parts) == 4 && parts[0] == "outbound" {
		if port, err := strconv.ParseUint(parts[1], 10, 16); err == nil {
			return Cluster{Host: parts[3], Port: uint16(port), Subset: parts[2]}
		}
	}
	return Cluster{Host: name}
}

// Name is what istiod calls the cluster, and also the routes for calls to it.
func (c Cluster) Name() string { return fmt.Sprintf("outbound|%d|%s|%s", c.Port, c.Subset, c.Host) }

func (c Cluster) String() string {
	if c.Subset != "" {
		return fmt.Sprintf("subset %s of %s:%d", c.Subset, c.Host, c.Port)
	}
	return fmt.Sprintf("%s:%d", c.Host, c.Port)
}
