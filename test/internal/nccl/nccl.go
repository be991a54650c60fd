// Package nccl prepares the driver that runs the IB transport of a stock libnccl.so with no GPU.
package nccl

import (
	"context"
	"debug/elf"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// Library is the library's place in a conda prefix, as "micromamba create -p PREFIX -c conda-forge nccl=2.32" makes.
const Library = "lib/libnccl.so.2"

// tableSize is the size of version 12 of NCCL's table of network functions.
const tableSize = 176

//go:embed testdata/driver.c
var source string

// Build compiles the driver, and returns its second argument for the library in a prefix.
func Build(ctx context.Context, prefix, program string) (offset string, _ error) {
	compile := exec.CommandContext(ctx, "gcc", "-O2", "-Wall", "-Werror", "-o", program, "-x", "c", "-", "-ldl")
	compile.Stdin = strings.NewReader(source)
	if output, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build NCCL's driver: %w\n%s", err, output)
	}
	library, err := elf.Open(filepath.Join(prefix, Library))
	if err != nil {
		return "", err
	}
	defer library.Close()
	symbols, err := library.Symbols()
	if err != nil {
		return "", err
	}
	for _, symbol := range symbols {
		if symbol.Name == "ncclNetIb" && symbol.Size == tableSize {
			return fmt.Sprintf("%#x", symbol.Value), nil
		}
	}
	return "", fmt.Errorf("%s has no ncclNetIb of %d bytes", Library, tableSize)
}
