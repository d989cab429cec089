package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The headings that help shows flags under.
const (
	lockFlags    = "The lock"
	waitFlags    = "Waiting"
	commandFlags = "The command"
	serverFlags  = "The server"
	otherFlags   = "Other flags"

	headingAnnotation = "holdfast_heading"
)

var headings = []string{lockFlags, waitFlags, commandFlags, otherFlags, serverFlags}

// helpTemplate opens with the examples, which are what most readers came for.
const helpTemplate = `{{with .Example}}Examples:
{{.}}

{{end}}Usage:
  {{if .HasAvailableSubCommands}}{{.CommandPath}} COMMAND{{else}}{{.UseLine}}{{end}}

{{or .Long .Short | trimTrailingWhitespaces}}
{{if .HasAvailableSubCommands}}
Commands:
{{range .Commands}}{{if .IsAvailableCommand}}  {{rpad .Name .NamePadding}} {{.Short}}
{{end}}{{end}}
'{{.CommandPath}} COMMAND --help' has more on each.
{{end}}{{flagSections .}}`

// under puts the named flags under a heading.
func under(heading string, flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		if err := flags.SetAnnotation(name, headingAnnotation, []string{heading}); err != nil {
			panic(err)
		}
	}
}

func flagSections(cmd *cobra.Command) (text string) {
	for _, heading := range headings {
		section := pflag.NewFlagSet(heading, pflag.ContinueOnError)
		section.SortFlags = false
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Name != "help" && headingOf(flag) == heading {
				section.AddFlag(flag)
			}
		})
		if heading == otherFlags && text == "" {
			heading = "Flags"
		}
		if section.HasAvailableFlags() {
			text += "\n" + heading + ":\n" + section.FlagUsagesWrapped(helpColumns)
		}
	}
	return text
}

const helpColumns = 100

func headingOf(flag *pflag.Flag) string {
	if heading := flag.Annotations[headingAnnotation]; len(heading) > 0 {
		return heading[0]
	}
	return otherFlags
}

// setUpHelp comes after root has its commands.
func setUpHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("flagSections", flagSections)
	root.SetHelpTemplate(helpTemplate)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(holdfast completion bash)"
	}
}
