//go:build manual

package main

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/nicd/nicd/internal/kernel/host"
)

func init() {
	command := &cobra.Command{Use: "manual DIR", Hidden: true, Args: cobra.ExactArgs(1), RunE: writeManual}
	buildCommands = append(buildCommands, command)
}

// writeManual writes the man pages. The working directory must be the top of the module.
func writeManual(command *cobra.Command, args []string) error {
	root := command.Root()
	root.DisableAutoGenTag = true
	for _, sub := range root.Commands() { // indented lines are tables, and Markdown needs four spaces for them
		sub.Long = regexp.MustCompile(`(?m)^  `).ReplaceAllString(sub.Long, "    ")
	}
	header := &doc.GenManHeader{Section: "8", Source: "nicd " + host.Version()}
	if err := doc.GenManTree(root, header, args[0]); err != nil {
		return err
	}
	page, err := os.ReadFile("docs/configuration.md")
	if err != nil {
		return err
	}
	page = regexp.MustCompile(`\[([^][]+)\]\([^)]+\)`).ReplaceAll(page, []byte("$1"))
	page = append([]byte("# nicd.toml 5\n# NAME\nnicd.toml - nicd's configuration\n"), page...)
	return os.WriteFile(filepath.Join(args[0], "nicd.toml.5"), md2man.Render(page), 0o644)
}
