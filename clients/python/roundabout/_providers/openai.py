"""What OpenAI's two formats share."""

from roundabout._providers.base import Format, Reply
from roundabout._providers.values import Json, as_count, as_object, as_text


class OpenAIFormat(Format):
    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def read_head(reply: Reply, holder: Json, given: str, output: str) -> None:
    """`given` and `output` are the format's names for the two token counts."""
    reply.id = reply.id or as_text(holder.get("id"))
    reply.model = as_text(holder.get("model")) or reply.model
    reply.service_tier = as_text(holder.get("service_tier")) or reply.service_tier
    if error := holder.get("error"):
        reply.error = as_text(as_object(error).get("message")) or as_text(error) or "error"
    usage = as_object(holder.get("usage"))
    if usage.get(given) or usage.get(output):
        details = as_object(usage.get(f"{given}_details"))
        reply.usage_is_final = True
        reply.usage = {
            "inclusive": True,
            "input_tokens": as_count(usage.get(given)),
            "output_tokens": as_count(usage.get(output)),
            "cache_read_tokens": as_count(details.get("cached_tokens")),
            "cache_write_tokens": as_count(details.get("cache_write_tokens")),
        }
