/**
 * Counts the model calls of `work` as the case `name`. Outside a spendgate run it only calls `work`.
 *
 * Where several cases are in flight at once, each request must also carry the headers that `work` is given.
 * A replay refuses the calls of a case that has no recording yet, and the result is then `undefined`.
 */
export function withCase<T>(
  name: string,
  work: (headers: Record<string, string>) => T | Promise<T>,
): Promise<T | undefined>;
