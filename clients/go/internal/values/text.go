// Package values converts any Go value to text or JSON that can be sent. It never fails or panics.
package values

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The sidecar redacts and then cuts, so that no cut exposes half a secret. We cut only what would
// not fit in a message, and keep far more than it will, so that our cut is never the one stored.
const (
	maxJSONBytes = 15 << 20
	maxTextBytes = 7 << 20
	keptBytes    = 256 << 10
	maxNameBytes = 256
)

// Text returns valid UTF-8 that fits in a message.
func Text(text string) string {
	if len(text) > maxTextBytes {
		text = cut(text)
	}
	return wellFormed(text)
}

func wellFormed(text string) string {
	if utf8.ValidString(text) { // Much the faster of the two.
		return text
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// Name returns a short label, such as the name of a tool or model.
func Name(name string) string {
	name = Text(name)
	if len(name) > maxNameBytes {
		return strings.ToValidUTF8(name[:maxNameBytes], "")
	}
	return name
}

// Describe returns the text of an error or of a panic's value, even if its Error method panics.
func Describe(value any) string {
	switch value.(type) {
	case error, string, fmt.Stringer:
		return Text(fmt.Sprint(value))
	}
	return Text(Detail(value)) // fmt would follow a cycle for ever.
}

func cut(text string) string {
	head, tail := keptBytes, len(text)-keptBytes
	if tail <= head {
		return text
	}
	return fmt.Sprintf("%s[%d characters cut]%s", strings.ToValidUTF8(text[:head], ""),
		utf8.RuneCountInString(text[head:tail]), strings.ToValidUTF8(text[tail:], ""))
}

func appendQuoted(out []byte, text string) []byte {
	out = append(out, '"')
	text = wellFormed(text)
	start := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out = append(out, text[start:i]...)
		start = i + 1
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			out = append(out, '\\', `"\nrt`[short])
		} else {
			out = fmt.Appendf(out, `\u%04x`, c)
		}
	}
	return append(append(out, text[start:]...), '"')
}
