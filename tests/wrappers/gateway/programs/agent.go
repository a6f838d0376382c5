// An agent loop on OpenAI's Chat Completions, with no SDK.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

type object = map[string]any

func ask(messages []object) object {
	tools := []object{{"type": "function", "function": object{"name": "search"}}}
	body, err := json.Marshal(object{"model": "gpt-4o", "tools": tools, "messages": messages})
	if err != nil {
		log.Fatal(err)
	}
	url := os.Getenv("OPENAI_BASE_URL") + "/chat/completions"
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	var reply struct {
		Choices []struct{ Message object }
		Error   struct{ Message string }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		log.Fatal(err)
	}
	if response.StatusCode != http.StatusOK {
		log.Fatal(reply.Error.Message)
	}
	return reply.Choices[0].Message
}

func main() {
	messages := []object{{"role": "user", "content": "Find it"}}
	for {
		message := ask(messages)
		calls, _ := message["tool_calls"].([]any)
		if len(calls) == 0 {
			fmt.Println(message["content"])
			return
		}
		messages = append(messages, message)
		for _, call := range calls {
			id := call.(object)["id"]
			messages = append(messages, object{"role": "tool", "tool_call_id": id, "content": "found"})
		}
	}
}
