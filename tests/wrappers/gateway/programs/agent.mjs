// An agent loop on Anthropic's Messages, with no SDK.

const messages = [{ role: "user", content: "Find it" }];
const tools = [{ name: "search", input_schema: { type: "object" } }];

for (;;) {
  const response = await fetch(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "claude-sonnet-4-6", max_tokens: 999, tools, messages }),
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  const results = reply.content
    .filter((block) => block.type === "tool_use")
    .map((block) => ({ type: "tool_result", tool_use_id: block.id, content: "found" }));
  if (results.length === 0) {
    console.log(reply.content.at(-1).text);
    break;
  }
  messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
}
