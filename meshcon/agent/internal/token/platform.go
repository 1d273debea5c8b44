package token

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"cloud.google.com/go/compute/metadata"

	"github.com/meshcon/meshcon/meshcon/internal/direct"
	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

const maxAnswer = 64 << 10

// FromGoogle asks the metadata server for the ID token of this machine's service account.
func FromGoogle(ctx context.Context, audience string) (string, error) {
	query := url.Values{"audience": {audience}, "format": {"full"}}
	answer, err := metadata.NewClient(&http.Client{Transport: platform{}}).GetWithContext(ctx, "instance/service-accounts/default/identity?"+query.Encode())
	var token string
	if err == nil {
		token, err = userfile.Token([]byte(answer))
	}
	if err != nil {
		return "", fmt.Errorf("--token-source google: no token from the metadata server (%w): it needs Google Cloud, and a service account attached", err)
	}
	return token, nil
}

// FromGitHub asks GitHub Actions for the running job's ID token.
func FromGitHub(ctx context.Context, audience string) (string, error) {
	source, err := url.Parse(os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL"))
	bearer := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
	if err != nil || source.Host == "" || bearer == "" {
		return "", errors.New(`--token-source github: the ACTIONS_ID_TOKEN_REQUEST variables are not set: give the job "permissions: id-token: write"`)
	}
	query := source.Query()
	query.Set("audience", audience)
	source.RawQuery = query.Encode()

	// Not through an http.Client, whose errors would quote the URL.
	req := &http.Request{Method: http.MethodGet, URL: source, Header: http.Header{"Authorization": {"Bearer " + bearer}}}
	resp, err := platform{proxy: http.ProxyFromEnvironment}.RoundTrip(req.WithContext(ctx))
	var fields struct{ Value string }
	if err == nil {
		defer resp.Body.Close()
		if json.NewDecoder(resp.Body).Decode(&fields) != nil || fields.Value == "" {
			err = errors.New("its answer holds none")
		}
	}
	if err != nil {
		return "", fmt.Errorf("--token-source github: no token from %s (%w): it gives them only while the job runs", source.Host, err)
	}
	return fields.Value, nil
}

// platform is the transport to a token service. It takes only a 200 of bounded size,
// so no redirect is followed and no error page reaches the log.
type platform struct {
	proxy func(*http.Request) (*url.URL, error)
}

func (p platform) RoundTrip(req *http.Request) (*http.Response, error) {
	// A kept connection would not outlive a freeze of the process.
	resp, err := (&http.Transport{Proxy: p.proxy, DialContext: direct.Dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("it answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxAnswer)
	return resp, nil
}
