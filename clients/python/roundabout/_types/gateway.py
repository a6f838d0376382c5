"""How a process under `roundabout run --gateway` keeps its calls from being counted twice."""

# The gateway's URL. Where it is set, importing the SDK calls instrument().
URL_VARIABLE = "ROUNDABOUT_GATEWAY_URL"
# On a request to that URL: a worker of the sending process reports and controls this call.
REPORTED_HEADER = "x-roundabout-reported"
