// Package text reads the files that people type, and formats nicd's messages.
package text

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader gives text as UTF-8, without its byte-order mark.
func NewReader(typed io.Reader) io.Reader {
	return transform.NewReader(typed, encoding.BOMOverride(transform.Nop))
}

// ReadFile returns a text file of at most limit bytes as UTF-8, without its byte-order mark.
func ReadFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	content, err := io.ReadAll(io.LimitReader(NewReader(file), int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, limit>>10)
	}
	return content, nil
}

// Printable replaces every character that is not graphic, so that text cannot control a terminal or forge a log line.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

// Count gives "1 link" or "2 links".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List joins names, and cuts a long list short so that it fits a line.
func List(names []string) string {
	const shown = 4
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Milliseconds gives a short duration such as "0.21 ms", "7.3 ms" or "250 ms".
func Milliseconds(d time.Duration) string {
	ms := d.Seconds() * 1000
	switch {
	case ms < 1:
		return fmt.Sprintf("%.2f ms", ms)
	case ms < 100:
		return fmt.Sprintf("%.1f ms", ms)
	default:
		return fmt.Sprintf("%.0f ms", ms)
	}
}

// OneLine makes a message, such as several joined errors, safe to print as one line.
func OneLine(message string) string {
	return Printable(strings.ReplaceAll(message, "\n", "; "))
}
