"""An agent loop on each official SDK, with its default retries. Each returns the answer.

They find their providers by the usual variables. As a script, it takes the name of one.
"""

import sys

TASK = "Find it"
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


def openai_chat():
    import openai

    messages = [{"role": "user", "content": TASK}]
    tools = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
    with openai.OpenAI() as client:
        while True:
            ask = client.chat.completions.stream
            with ask(model="gpt-4o", messages=messages, tools=tools) as stream:
                message = stream.get_final_completion().choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "found"})


def openai_responses():
    """The provider keeps the history."""
    import openai

    asked = {"input": TASK}
    tools = [{"type": "function", "name": "search", "parameters": SCHEMA}]
    with openai.OpenAI() as client:
        while True:
            with client.responses.stream(model="gpt-4o", tools=tools, **asked) as stream:
                response = stream.get_final_response()
            outputs = [
                {"type": "function_call_output", "call_id": item.call_id, "output": "found"}
                for item in response.output
                if item.type == "function_call"
            ]
            if not outputs:
                return response.output_text
            asked = {"previous_response_id": response.id, "input": outputs}


def anthropic_messages():
    import anthropic

    messages = [{"role": "user", "content": TASK}]
    tools = [{"name": "search", "input_schema": SCHEMA}]
    asked = {"model": "claude-sonnet-4-6", "max_tokens": 999, "tools": tools}
    with anthropic.Anthropic() as client:
        while True:
            with client.messages.stream(messages=messages, **asked) as stream:
                blocks = stream.get_final_message().content
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": "found"}
                for block in blocks
                if block.type == "tool_use"
            ]
            if not results:
                return blocks[-1].text
            messages.append({"role": "assistant", "content": blocks})
            messages.append({"role": "user", "content": results})


def google_genai():
    """The SDK's own loop calls the tool."""
    from google import genai

    def search(query: str) -> str:
        """Searches."""
        return "found"

    config = {"tools": [search], "automatic_function_calling": {"maximum_remote_calls": 99}}
    with genai.Client() as client:
        chat = client.chats.create(model="gemini-2.5-pro", config=config)
        return chat.send_message(TASK).text


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
