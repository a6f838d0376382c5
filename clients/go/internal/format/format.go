// Package format writes figures as text, in the forms that conformance/formats.json lists.
package format

import "strconv"

// Count returns a number that is not negative and its noun, such as "1 turn" or "1,200 turns".
func Count(number int, noun string) string {
	digits := strconv.Itoa(number)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	if number != 1 {
		noun += "s"
	}
	return digits + " " + noun
}
