import { JobsError } from "../../errors.js";
import { LOST_DIGITS, mayHaveLostDigits } from "../../payloads/long-numbers.js";

// A key of this length and a name of 200 characters still fit a B-tree entry, at three bytes a character.
const MAX_KEY_LENGTH = 500;

/** A key is often a payload's value, so the error says what is wrong and does not quote it. */
export function keyOption(what: string, value: unknown): string {
  if (mayHaveLostDigits(value)) throw new JobsError("INVALID_OPTION", `${what} ${LOST_DIGITS}.`);
  const key = typeof value === "number" && Number.isFinite(value) ? String(value) : value;
  const fault = faultOf(key);
  if (fault === undefined) return key as string;
  throw new JobsError(
    "INVALID_OPTION",
    `${what} must be a number or a text of 1 to ${MAX_KEY_LENGTH} characters, but got ${fault}.`,
  );
}

function faultOf(key: unknown): string | undefined {
  if (key === null || key === undefined || typeof key === "number") return String(key);
  if (typeof key !== "string") return `a value of type ${typeof key}`;
  if (key.length === 0 || key.length > MAX_KEY_LENGTH) return `${key.length} characters`;
  if (key.includes("\0") || !key.isWellFormed()) return "text with a NUL or a lone surrogate";
  return undefined;
}
