// Which tools policy demands a permit for.

import type * as pb from "./proto.js";

export function guardedBy(welcome: pb.Welcome): (tool: string) => boolean {
  const names = new Set(welcome.tools.filter((tool) => tool.permit).map((tool) => tool.name));
  const globs = welcome.guardedTools.map(globPattern);
  return (tool) => names.has(tool) || globs.some((glob) => glob.test(tool));
}

function globPattern(glob: string): RegExp {
  const escaped = glob.replace(/[\\^$.+()[\]{}|]/g, "\\$&");
  return new RegExp(`^${escaped.replaceAll("?", ".").replace(/\*+/g, ".*")}$`, "su");
}
