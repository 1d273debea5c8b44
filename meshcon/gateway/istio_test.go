package gateway

import (
	"strings"
	"testing"
	"time"
)

func TestAWrongIstioSettingNamesItsFlag(t *testing.T) {
	for want, edit := range map[string]func(*IstioConfig){
		"":                         func(*IstioConfig) {},
		`--istiod "istiod"`:        func(c *IstioConfig) { c.Istiod = "istiod" },
		`--istiod "https://istiod`: func(c *IstioConfig) { c.Istiod = "https://istiod:15012" },
		"--istiod-xds":             func(c *IstioConfig) { c.XDS = "istiod" },
		"--istio-namespace":        func(c *IstioConfig) { c.Namespace = "" },
		"--trust-domain":           func(c *IstioConfig) { c.TrustDomain = "spiffe://cluster.local" },
		"--service-account":        func(c *IstioConfig) { c.ServiceAccount = "meshcon-system/meshcon" },
		"--istio-certificate-life": func(c *IstioConfig) { c.CertificateLife = 90 * 24 * time.Hour },
	} {
		c := defaultIstioConfig()
		c.Istiod = "istiod.istio-system.svc:15012"
		edit(&c)
		if err := c.check(); (err == nil) != (want == "") || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
