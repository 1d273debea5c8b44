package tunnel

import (
	"slices"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// A Feature is an ability that an older peer may lack. Peers ignore headers that they do not
// know, so without asking first, an old replica would take a UDP call for a TCP one.
type Feature string

const (
	// FeatureUDP is the ability to carry a [Target] or a [Port] whose protocol is [UDP].
	FeatureUDP Feature = "UDP"
	// FeatureAddress is the ability to carry a [Target] that is an address.
	FeatureAddress Feature = "calls by address"
	// FeatureLookup is the ability to answer a [LookupRequest].
	FeatureLookup Feature = "lookups"
	// FeatureResume is the ability to keep a stream when its tunnel is cut: see package resume.
	FeatureResume Feature = "resumption"
)

// Features are what one end of a tunnel can do. Each end lists its own, in [Hello] or [Welcome].
type Features []Feature

// Require returns a refusal if one of the needed features is missing. The message
// says to upgrade peer, which is the end that listed them, such as "the gateway".
func (f Features) Require(needed Features, peer string) *refusal.Error {
	for _, feature := range needed {
		if !slices.Contains(f, feature) {
			return refusal.New(refusal.Other, "%s is too old for %s: upgrade it", peer, feature)
		}
	}
	return nil
}
