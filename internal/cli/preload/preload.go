// Package preload finds the files that are built from hdc/verbs, and puts the library in a program's environment.
package preload

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The files that hdc/verbs/build makes.
const (
	Library  = "libnicd-verbs.so"
	SelfTest = "nicd-verbs-selftest"
)

// Find returns the path of a file that lies beside the running nicd, or in ../lib/nicd from there.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	beside, installed := filepath.Dir(self), filepath.Join(filepath.Dir(self), "../lib/nicd")
	for _, dir := range []string{beside, installed} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name), nil
		}
	}
	return "", fmt.Errorf("%s is in neither %s nor %s: install nicd's package, or run hdc/verbs/build",
		name, installed, beside)
}

// Environment returns an environment that preloads a library, after any others, and names the daemon's run directory.
func Environment(environment []string, library, runDir string) ([]string, error) {
	if strings.ContainsAny(library, " :") {
		return nil, fmt.Errorf("%q cannot be preloaded, because its path has a space or a colon", library)
	}
	runDir, err := filepath.Abs(runDir)
	if err != nil {
		return nil, err
	}
	var kept, libraries []string
	for _, entry := range environment {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case "LD_PRELOAD":
			libraries = strings.FieldsFunc(value, func(r rune) bool { return r == ' ' || r == ':' })
		case "NICD_RUN_DIR":
		default:
			kept = append(kept, entry)
		}
	}
	if !slices.Contains(libraries, library) {
		libraries = append(libraries, library)
	}
	return append(kept, "LD_PRELOAD="+strings.Join(libraries, ":"), "NICD_RUN_DIR="+runDir), nil
}
