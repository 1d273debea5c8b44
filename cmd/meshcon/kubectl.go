package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // a kubeconfig's auth-provider, as kubectl reads it
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/inspect"
)

// kubectlFlags are the flags that our commands share with kubectl.
type kubectlFlags struct {
	kubeconfig, context, namespace string
	allNamespaces                  bool
	output                         outputFormat
}

// addClusterFlags adds the flags that choose a cluster, and a namespace in it.
func addClusterFlags(cmd *cobra.Command) *kubectlFlags {
	k := &kubectlFlags{output: outputText}
	flags := cmd.Flags()
	flags.StringVar(&k.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, then ~/.kube/config, then in-cluster)")
	flags.StringVar(&k.context, "context", "", "kubeconfig context to use")
	flags.StringVarP(&k.namespace, "namespace", "n", "", "namespace to look in (default the context's)")
	// These fail only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("namespace", cobra.NoFileCompletions)
	_ = cmd.RegisterFlagCompletionFunc("context", cobra.NoFileCompletions)
	return k
}

// addKubectlFlags adds those, and the flags of a command that lists objects.
func addKubectlFlags(cmd *cobra.Command) *kubectlFlags {
	k, flags := addClusterFlags(cmd), cmd.Flags()
	flags.BoolVarP(&k.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	flags.VarP(&k.output, "output", "o", "output format: text or json")
	cli.Alternatives(flags, "namespace", "all-namespaces")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(outputText), string(outputJSON)}, cobra.ShellCompDirectiveNoFileComp))
	return k
}

func (k *kubectlFlags) config() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = k.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: k.context}
	overrides.Context.Namespace = k.namespace
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(boundedRules{rules}, overrides)
}

// options reads the kubeconfig. As with kubectl, -A wins over -n.
func (k *kubectlFlags) options(cmd *cobra.Command) (inspect.Options, error) {
	if err := checkNamespace("--namespace", k.namespace); k.namespace != "" && err != nil {
		return inspect.Options{}, err
	}
	klog.SetLogger(klog.Logger{}) // what client-go would log, the command reports once, as its error
	config := k.config()
	cluster, err := config.ClientConfig()
	if err != nil {
		return inspect.Options{}, kubeconfigError(err)
	}
	o := inspect.Options{Cluster: cluster, JSON: k.output == outputJSON, Out: cmd.OutOrStdout(), Notes: cmd.ErrOrStderr()}
	if !k.allNamespaces {
		o.NamespaceImplied = k.namespace == ""
		if o.Namespace, _, err = config.Namespace(); err != nil {
			return inspect.Options{}, kubeconfigError(err)
		}
	}
	return o, nil
}

func checkNamespace(flag, value string) error {
	if len(validation.IsDNS1123Label(value)) > 0 {
		return cli.Usagef("%s %q is not the name of a namespace", flag, value)
	}
	return nil
}

// objectName reads NAMESPACE/NAME, or a NAME in the namespace that the flags choose.
func (k *kubectlFlags) objectName(arg string) (types.NamespacedName, error) {
	namespace, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		namespace, name = "", arg
	}
	switch {
	case len(validation.IsDNS1123Subdomain(name)) > 0 || qualified && len(validation.IsDNS1123Label(namespace)) > 0:
		return types.NamespacedName{}, cli.Usagef("%q is not an object's name: write NAMESPACE/NAME in lower case, such as shop/hello", arg)
	case qualified:
		return types.NamespacedName{Namespace: namespace, Name: name}, nil
	case k.allNamespaces:
		return types.NamespacedName{}, cli.Usagef("a name cannot be looked for in all namespaces: write NAMESPACE/%s", name)
	}
	namespace, _, err := k.config().Namespace()
	if err != nil {
		return types.NamespacedName{}, kubeconfigError(err)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

func kubeconfigError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is configured: give --kubeconfig, or set KUBECONFIG")
	}
	return fmt.Errorf("reading the kubeconfig: %w: check --kubeconfig, or KUBECONFIG", err)
}

// outputFormat is the value of --output.
type outputFormat string

const (
	outputText outputFormat = "text"
	outputJSON outputFormat = "json"
)

func (f *outputFormat) String() string { return string(*f) }
func (*outputFormat) Type() string     { return "format" }

func (f *outputFormat) Set(s string) error {
	format := outputFormat(strings.ToLower(s))
	if format != outputText && format != outputJSON {
		return errors.New("use text or json")
	}
	*f = format
	return nil
}
