package cloudrun_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken/idtokentest"
)

const (
	identitiesPage = "docs/cloud-identities.md"
	awsRole        = "arn:aws:iam::123456789012:role/hello"
	azureApp       = "11111111-1111-1111-1111-111111111111"
	azureIdentity  = "22222222-2222-2222-2222-222222222222"
)

// serveSTS stands in for a regional endpoint of AWS's STS, and returns the variables that lead the CLI there and nowhere else.
func (s *site) serveSTS(host *lab.Host, issuer *idtokentest.Issuer) []string {
	addr := s.serveHTTP(host, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") != "GetWebIdentityToken" || r.FormValue("SigningAlgorithm") != "RS256" || !strings.Contains(r.Header.Get("Authorization"), "/sts/aws4_request") {
			http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>", http.StatusBadRequest)
			return
		}
		token := issuer.Token(idtokentest.Claims{
			"aud": r.FormValue("Audience.member.1"), "sub": awsRole, "exp": time.Now().Add(5 * time.Minute).Unix(),
			"https://sts.amazonaws.com/": map[string]string{"aws_account": "123456789012"},
		})
		fmt.Fprintf(w, `<GetWebIdentityTokenResponse><GetWebIdentityTokenResult><WebIdentityToken>%s</WebIdentityToken></GetWebIdentityTokenResult></GetWebIdentityTokenResponse>`, token)
	})
	return []string{"AWS_ENDPOINT_URL=http://" + addr, "AWS_EC2_METADATA_DISABLED=true", "AWS_ACCESS_KEY_ID=made-up", "AWS_SECRET_ACCESS_KEY=made-up"}
}

// serveIMDS stands in for the metadata service of an Azure VM, which gives tokens only for registered applications.
func (s *site) serveIMDS(host *lab.Host, issuer *idtokentest.Issuer) (addr string) {
	return s.serveHTTP(host, func(w http.ResponseWriter, r *http.Request) {
		resource := r.FormValue("resource")
		if r.URL.Path != "/metadata/identity/oauth2/token" || r.Header.Get("Metadata") != "true" || r.FormValue("api-version") < "2018-02-01" || resource != "api://"+azureApp {
			http.Error(w, `{"error":"invalid_request"}`, http.StatusBadRequest)
			return
		}
		token := issuer.Token(idtokentest.Claims{"aud": resource, "oid": azureIdentity, "sub": azureIdentity, "exp": time.Now().Add(24 * time.Hour).Unix()})
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":"86400","resource":%q,"token_type":"Bearer"}`, token, resource)
	})
}

func (s *site) serveHTTP(host *lab.Host, handler http.HandlerFunc) (addr string) {
	l := host.Listen(s.Loopback())
	go func() { _ = http.Serve(l, handler) }() // until the listener is closed
	return l.Addr().String()
}

// The page's values, principals and agents' commands are run. Its set-up of the clouds is not.
func TestTheRecipesForAWSAndAzure(t *testing.T) {
	t.Parallel()
	s := prepareSite(t)
	aws, azure := s.cloud.NewIssuer(), s.cloud.NewIssuerAt("/tenant/")
	vm := s.Remote()
	fill := strings.NewReplacer(
		"https://ACCOUNT-UUID.tokens.sts.global.api.aws", aws.URL, "https://sts.windows.net/TENANT-ID/", azure.URL,
		"APP-ID", azureApp, "PRINCIPAL-ID", azureIdentity, "169.254.169.254", s.serveIMDS(vm, azure),
	)
	type recipe struct{ values, principals, command string }
	recipes := map[string]recipe{}
	for _, cloud := range []string{"AWS", "Azure"} {
		blocks := s.CodeBlocks(identitiesPage, cloud)
		blocks = blocks[len(blocks)-3:]
		recipes[cloud] = recipe{fill.Replace(blocks[0]), fill.Replace(blocks[1]), fill.Replace(blocks[2])}
	}
	if command := recipes["Azure"].command; strings.Count(command, "://") != 2 || !strings.Contains(command, "http://127.0.0.1:") {
		t.Fatalf("this would not ask the stand-in: %s", command)
	}
	// One list of issuers has both.
	_, azureIssuer, _ := strings.Cut(recipes["Azure"].values, "issuers:\n")
	s.valuesFile = s.File("values.yaml", recipes["AWS"].values+azureIssuer)
	s.start(nil)

	for cloud, r := range recipes {
		name := strings.ToLower(cloud)
		s.Workload(s.shop, name, r.principals, "ports: [{name: http, port: 80}]")
		agent := s.agent(vm, name, time.Hour)
		agent.Program, agent.Args = "sh", []string{"-c", "exec " + strings.Replace(r.command, "http=8080", "http="+vm.App(name).Addr, 1)}
		agent.Env = append(agent.Env, s.serveSTS(vm, aws)...)
		agent.Start()
		s.web.WaitApp(s.ServiceAddr(s.shop, name, 80), name)
	}

	// Each issuer has one audience, and no other's will do.
	s.wantRefused("azure", azure.Token(idtokentest.Claims{"aud": audience, "oid": azureIdentity}), "aud claim", "--oidc-audience")
	s.wantRefused("aws", aws.Token(idtokentest.Claims{"aud": "api://" + azureApp, "sub": awsRole}), "aud claim", "mesh-env")
	s.wantRefused("azure", azure.Token(idtokentest.Claims{"aud": "api://" + azureApp, "oid": "another"}), "not_principal")
}
