package main

import "github.com/spf13/pflag"

func (o *gatewayOptions) addCloudFlags(f *pflag.FlagSet) {
	f.StringSliceVar(&o.OIDC.Issuers, "oidc-issuer", nil, "`URL` of an issuer that oidc principals may name; repeats")
	f.StringSliceVar(&o.OIDC.Audiences, "oidc-audience", nil, "`ISSUER=AUDIENCE`: what that issuer's tokens must carry in place of --audience; repeats")
	f.StringVar(&o.OIDC.Google, "google-issuer", o.OIDC.Google, "`URL` of the issuer for google principals, contacted only while there is one")
	f.StringVar(&o.OIDC.CAFile, "oidc-ca-file", "", "PEM `file` of CAs to trust for issuers, beside the system's")

	f.StringSliceVar(&o.CloudRun.Allow, "cloud-run-allow", nil, "let a namespace have the gateway's token sent to matching URLs, `NAMESPACE=HOST-PATTERN`; repeats")
	f.StringVar(&o.CloudRun.CAFile, "cloud-run-ca-file", "", "PEM `file` of CAs to trust for those URLs, beside the system's")
	f.DurationVar(&o.CloudRun.IdleTimeout, "cloud-run-idle-timeout", o.CloudRun.IdleTimeout, "close a stream to Cloud Run that has carried nothing for this long")
}
