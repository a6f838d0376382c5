package format

import (
	"encoding/json"
	"os"
	"testing"
)

func TestCountHasTheFormThatEverySDKUses(t *testing.T) {
	text, err := os.ReadFile("../../../../conformance/formats.json")
	if err != nil {
		t.Fatal(err)
	}
	var formats struct{ Count [][3]any }
	if err := json.Unmarshal(text, &formats); err != nil || len(formats.Count) == 0 {
		t.Fatalf("no counts to check: %v", err)
	}
	for _, each := range formats.Count {
		if got := Count(int(each[0].(float64)), each[1].(string)); got != each[2] {
			t.Errorf("got %q, want %q", got, each[2])
		}
	}
}
