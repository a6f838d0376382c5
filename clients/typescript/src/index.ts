export { tool } from "./calls.js";
export type {
  ModelCall,
  ModelCallOptions,
  PermitOptions,
  ToolCall,
  ToolCallOptions,
  ToolOptions,
} from "./calls.js";
export type { Child } from "./children.js";
export { Cancelled, Denied, Expired, Interrupted, Refused, Unreachable } from "./errors.js";
export type { Message } from "./messages.js";
export type { Limits, SpawnOptions, Subscription, WorkerOptions } from "./options.js";
export { flush } from "./process.js";
export type { Receipt, ReceiptStatus } from "./receipt.js";
export type { Activity, Alert, CheckIn, OpenCall, Totals } from "./supervisor/checkin.js";
export {
  answer,
  approve,
  cancel,
  deny,
  interrupt,
  limit,
  pause,
  peek,
  resume,
  revoke,
  steer,
} from "./supervisor/commands.js";
export type { CommandOptions, Reached } from "./supervisor/commands.js";
export { type Outcome, renderOutcomes, type Status } from "./supervisor/outcome.js";
export type { OpenRequest } from "./supervisor/request.js";
export type { Decision } from "./supervisor/decisions.js";
export type { Problem } from "./supervisor/problems.js";
export { supervise, type SuperviseOptions } from "./supervisor/supervise.js";
export type { Target } from "./supervisor/targets.js";
export type { Usage } from "./usage.js";
export { current, worker, type Worker } from "./worker.js";
