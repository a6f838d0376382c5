export * from "./gen/roundabout/v1/event_pb.js";
export * from "./gen/roundabout/v1/record_pb.js";
export * from "./gen/roundabout/v1/service_pb.js";
export * from "./gen/roundabout/v1/state_pb.js";
