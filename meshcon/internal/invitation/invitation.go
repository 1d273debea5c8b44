// Package invitation is the line that `meshcon invite` prints and an agent's --join-file holds:
//
//	meshcon-invitation.LENGTH.BODY
//
// BODY is LENGTH characters of base64url, which hold JSON and then its CRC-32. The length tells a
// line that was cut from one that was mistyped. No error quotes the line, since it holds a secret.
package invitation

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const (
	prefix     = "meshcon-invitation."
	version    = 1
	secretSize = 32
)

var (
	head     = regexp.MustCompile(regexp.QuoteMeta(prefix) + `([1-9][0-9]{0,5})\.`)
	cutHead  = regexp.MustCompile(regexp.QuoteMeta(prefix) + `[0-9]*\W*$`)
	encoding = base64.RawURLEncoding.Strict()

	errMistyped = errors.New("the invitation is mistyped or damaged, since its checksum does not match: copy it again")
)

// A Membership says which machine of which workload an agent is, and how it finds the gateway.
type Membership struct {
	Gateways  []string      `json:"gateways"`
	Roots     []tunnel.Root `json:"roots"`
	Namespace string        `json:"namespace"`
	Workload  string        `json:"workload"`
	Machine   string        `json:"machine"`
}

// Complete reports whether every field is set, and the names are valid.
func (m Membership) Complete() bool {
	return len(m.Gateways) > 0 && len(m.Roots) > 0 && tunnel.IsLabel(m.Namespace) && tunnel.IsDomain(m.Workload) && tunnel.IsLabel(m.Machine)
}

// An Invitation lets one machine take up a Membership.
type Invitation struct {
	Version int `json:"v"`
	Membership
	Secret []byte `json:"secret"`
}

// New returns an invitation with a fresh secret.
func New(m Membership) Invitation {
	in := Invitation{Version: version, Membership: m, Secret: make([]byte, secretSize)}
	_, _ = rand.Read(in.Secret) // never fails
	return in
}

// Hash is what the cluster keeps of a secret. A slow hash would add nothing, since the secret is random.
func Hash(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// Line returns the invitation as users pass it on.
func (in Invitation) Line() string {
	data, _ := json.Marshal(in) // plain data, which always encodes
	body := encoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
	return fmt.Sprintf("%s%d.%s", prefix, len(body), body)
}

// ReadFile reads an invitation from a file, as Parse does.
func ReadFile(path string) (Invitation, error) {
	data, err := userfile.ReadFile(path)
	if err != nil {
		return Invitation{}, err
	}
	in, err := Parse(data)
	if err != nil {
		return in, fmt.Errorf("%s: %w", path, err)
	}
	return in, nil
}

// Parse finds the one invitation in a text. It may be wrapped over lines, and have quotes or other words around it.
func Parse(data []byte) (Invitation, error) {
	text := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || !unicode.IsGraphic(r) || r == '\\' {
			return -1
		}
		return r
	}, userfile.Text(data))
	heads := head.FindAllStringSubmatchIndex(text, 2)
	switch {
	case text == "":
		return Invitation{}, errors.New("found no invitation, it is empty: see what `meshcon invite` said when it was run")
	case len(heads) > 1:
		return Invitation{}, errors.New("found more than one invitation: keep only the latest")
	case len(heads) == 0 && (cutHead.MatchString(text) || strings.HasPrefix(prefix, text)):
		return Invitation{}, errors.New("the invitation is cut short: copy the whole line")
	case len(heads) == 0:
		return Invitation{}, fmt.Errorf("found no invitation, or its start is cut off or mistyped: copy the line that starts with %q from `meshcon invite`", prefix)
	}
	length, _ := strconv.Atoi(text[heads[0][2]:heads[0][3]]) // the pattern has checked it
	body := strings.TrimRight(text[heads[0][1]:], "\"'`“”‘’")
	if len(body) >= length {
		return decode(body[:length])
	}
	if _, err := decode(body); err == nil {
		return Invitation{}, errMistyped // in the length
	}
	return Invitation{}, fmt.Errorf("the invitation is cut short, by %d of its characters: copy the whole line", length-len(body))
}

func decode(body string) (Invitation, error) {
	raw, err := encoding.DecodeString(body)
	if err != nil || len(raw) < crc32.Size {
		return Invitation{}, errMistyped
	}
	data, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	if !bytes.Equal(sum, binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))) {
		return Invitation{}, errMistyped
	}
	var in Invitation
	err = json.Unmarshal(data, &in)
	switch {
	case in.Version > version:
		return Invitation{}, errors.New("the invitation is from a newer meshcon: upgrade meshcon-agent")
	case err != nil || in.Version != version || !in.Complete() || len(in.Secret) != secretSize:
		return Invitation{}, errors.New("the invitation lacks some of its parts: make a new one with `meshcon invite`")
	}
	return in, nil
}
