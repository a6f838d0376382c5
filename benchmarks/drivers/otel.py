"""Tool calls as OpenTelemetry spans, through a batch processor and the OTLP exporter."""

import itertools
import json
from collections.abc import Callable
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.drivers import Call, Findings, serve, time_calls


def drive(calls: list[Call], address: str) -> Findings:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(address, insecure=True)))
    tracer, numbers = provider.get_tracer("bench"), itertools.count()

    def instrument(name: str, tool: Callable[[Any], Any]) -> Callable[[Any], Any]:
        span_name = f"execute_tool {name}"

        def traced(request: Any) -> Any:
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": f"c{next(numbers)}",
                "gen_ai.tool.call.arguments": json.dumps({"request": request}),
            }
            with tracer.start_as_current_span(span_name, attributes=attributes) as span:
                result = tool(request)
                span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
                return result

        return traced

    agent = {"gen_ai.operation.name": "invoke_agent"}
    with tracer.start_as_current_span("invoke_agent", attributes=agent):
        findings = time_calls(calls, instrument, provider.force_flush)
    provider.shutdown()
    return findings


if __name__ == "__main__":
    serve(drive)
