// Applies the parts of a filter that are about a job's last error: its cause and its text. SQL
// cannot test those, so rows are read with their errors and filtered here.

import type { Context } from "../context.js";
import { errorText } from "../diagnosis/explain.js";
import { hasCause } from "../failures/causes.js";
import { type Chain, summaryOf } from "../failures/last-error.js";
import type { Filter } from "./filter.js";

export type ErrorFilter = (job: { name: string; error: Chain | null }) => boolean;

export function filtersByError({ error, errorText }: Filter): boolean {
  return error !== undefined || errorText !== undefined;
}

/** Returns the test for the filter's error parts, or undefined if it has none. */
export function errorFilterOf({ showError }: Context, filter: Filter): ErrorFilter | undefined {
  if (!filtersByError(filter)) return undefined;
  const pattern = filter.errorText === undefined ? undefined : patternOf(filter.errorText);
  return ({ name, error: chain }) => {
    const error = summaryOf(chain);
    if (!chain || !error || (filter.error !== undefined && !hasCause(chain, filter.error)))
      return false;
    if (!pattern) return true;
    const shown = showError?.(name, error) ?? error;
    return pattern.test(`${shown.name} ${errorText(shown)}`);
  };
}

/**
 * A pattern that ignores letter case, spaces and colons, so that a line pasted from a log matches.
 * A number matches only as a whole: 404 does not match 14045.
 */
function patternOf(text: string): RegExp {
  const source = text
    .trim()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
    .replace(/[\s:]+/g, "[\\s:]+")
    .replace(/^\d/, "(?<!\\d)$&")
    .replace(/\d$/, "$&(?!\\d)");
  return new RegExp(source, "i");
}
