import type { DescEnum } from "@bufbuild/protobuf";

export * from "./gen/roundabout/v1/event_pb.js";
export * from "./gen/roundabout/v1/record_pb.js";
export * from "./gen/roundabout/v1/service_pb.js";
export * from "./gen/roundabout/v1/state_pb.js";

/** Such as "not_found". Nothing for 0, or for a value that is newer than this client. */
export function wordFor(schema: DescEnum, value: number): string | undefined {
  return schema.values.find(({ number }) => value && number === value)?.localName.toLowerCase();
}
