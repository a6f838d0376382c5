"""What OpenAI's two formats share."""

from roundabout._providers.base import Format, Reply
from roundabout._providers.values import Json, as_count, as_object, as_text


class OpenAIFormat(Format):
    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def read_head(reply: Reply, holder: Json, given: str, output: str, *, is_last: bool) -> None:
    """`given` and `output` are the format's names for the two token counts."""
    reply.id = reply.id or as_text(holder.get("id"))
    reply.model = as_text(holder.get("model")) or reply.model
    reply.service_tier = as_text(holder.get("service_tier")) or reply.service_tier
    if error := holder.get("error"):
        reply.error = as_text(as_object(error).get("message")) or as_text(error) or "error"
    usage = as_object(holder.get("usage"))
    if usage.get(given) or usage.get(output):
        details = as_object(usage.get(f"{given}_details"))
        read = as_count(usage.get(given))
        # Some servers count reasoning in the total alone.
        rest = as_count(usage.get("total_tokens")) - read if read else 0
        # LiteLLM gives cache writes under Anthropic's names.
        written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
        split = as_object(
            usage.get("cache_creation") or details.get("cache_creation_token_details")
        )
        reply.usage_is_final = is_last
        reply.usage = {
            "inclusive": True,
            "input_tokens": read,
            "output_tokens": max(as_count(usage.get(output)), rest),
            "cache_read_tokens": as_count(details.get("cached_tokens")),
            "cache_write_tokens": as_count(written),
            "cache_write_1h_tokens": as_count(split.get("ephemeral_1h_input_tokens")),
        }
