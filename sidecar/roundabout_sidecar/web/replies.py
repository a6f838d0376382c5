"""JSON replies, and refusals as HTTP statuses."""

from aiohttp import web
from aiohttp.typedefs import Handler

from roundabout_sidecar import errors
from roundabout_sidecar.auth.keyring import Unauthenticated
from roundabout_sidecar.records.json_codec import Json, json_line, plain

_STATUSES = {
    errors.INVALID: 400,
    errors.AMBIGUOUS: 400,
    errors.FORBIDDEN: 403,
    errors.NOT_FOUND: 404,
    errors.LIMIT: 422,
    errors.UNAVAILABLE: 503,
}
_CONFLICT = 409
# For what aiohttp itself refuses.
_CODES = {404: errors.NOT_FOUND, 413: errors.LIMIT}


def reply(document: Json, status: int = 200) -> web.Response:
    return web.Response(body=json_line(document), status=status, content_type="application/json")


@web.middleware
async def refusals_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Unauthenticated as refused:
        response = reply({"error": plain(refused.to_proto())}, 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    except errors.Refused as refused:
        return reply({"error": plain(refused.to_proto())}, _STATUSES.get(refused.code, _CONFLICT))
    except web.HTTPClientError as error:
        if not request.path.startswith("/api/"):
            raise
        refusal = errors.Refused(_CODES.get(error.status, errors.INVALID), error.text or "")
        response = reply({"error": plain(refusal.to_proto())}, error.status)
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
