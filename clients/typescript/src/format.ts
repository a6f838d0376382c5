// Durations, money and counts as text, in the forms that conformance/formats.json lists.

export function duration(ms: number): string {
  const exact = ms / 1000;
  // The sidecar rounds an exact half to the even digit, where JavaScript rounds it up.
  if (exact < 59.95) return `${(exact % 1 === 0.25 ? exact - 0.05 : exact).toFixed(1)}s`;
  const seconds = exact % 2 === 0.5 ? Math.floor(exact) : Math.round(exact);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const pad = (number: number) => String(number % 60).padStart(2, "0");
  return hours ? `${hours}h${pad(minutes)}m` : `${minutes}m${pad(seconds)}s`;
}

/** `usd` covers only the turns that had a price. */
export function cost(usd: number, unpricedTurns: number, estimatedTurns = 0): string {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 6 };
  const dollars = `${estimatedTurns ? "~" : ""}$${usd.toLocaleString("en-US", digits)}`;
  if (!unpricedTurns) return dollars;
  return usd ? `at least ${dollars}` : "cost unknown";
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
}
