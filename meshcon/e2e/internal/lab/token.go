package lab

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Audience is what a gateway wants in tokens, unless told otherwise.
const Audience = "meshcon"

// Token asks the API server for a token of a ServiceAccount. With no audience, it is for the API server.
func (l *Lab) Token(namespace, serviceAccount string, audiences ...string) string {
	l.t.Helper()
	request, err := l.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: audiences, ExpirationSeconds: new(int64(24 * 3600))},
	}, metav1.CreateOptions{})
	l.Must(err)
	return request.Status.Token
}

// ShortToken signs a token with the cluster's key, as the API server would if it allowed a life
// under ten minutes. A negative life gives one that has expired.
func (l *Lab) ShortToken(namespace, serviceAccount, audience string, life time.Duration) string {
	l.t.Helper()
	return l.AgedToken(namespace, serviceAccount, audience, max(-2*life, 0), life)
}

// AgedToken is ShortToken for one that was issued some time ago.
func (l *Lab) AgedToken(namespace, serviceAccount, audience string, age, left time.Duration) string {
	l.t.Helper()
	account, err := l.Client.CoreV1().ServiceAccounts(namespace).Get(ctx, serviceAccount, metav1.GetOptions{})
	l.Must(err)
	public, err := x509.MarshalPKIXPublicKey(&l.signingKey.PublicKey)
	l.Must(err)

	encode := base64.RawURLEncoding.EncodeToString
	keyID := sha256.Sum256(public)
	issued, expires := time.Now().Add(-age), time.Now().Add(left)
	header := fmt.Appendf(nil, `{"alg":"RS256","kid":%q}`, encode(keyID[:]))
	claims := fmt.Appendf(nil, `{"iss":%q,"aud":[%q],"iat":%d,"nbf":%[3]d,"exp":%d,"jti":%q,`+
		`"sub":"system:serviceaccount:%s:%s","kubernetes.io":{"namespace":%[6]q,"serviceaccount":{"name":%[7]q,"uid":%q}}}`,
		Issuer, audience, issued.Unix(), expires.Unix(), rand.Text(), namespace, serviceAccount, account.UID)
	signed := encode(header) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, l.signingKey, crypto.SHA256, digest[:])
	l.Must(err)
	return signed + "." + encode(signature)
}
