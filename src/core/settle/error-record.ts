import { codeOf, driverMessage, isDrizzleQueryError } from "../../db/query-error.js";
import { isObject } from "../../options.js";
import type { ErrorRecord } from "../../schema/types.js";

const MAX_MESSAGE = 4_000;
const MAX_STACK = 8_000;
/**
 * The most errors in one record, counting causes and the members of an AggregateError. This also ends a cycle of
 * causes.
 */
const MAX_ERRORS = 10;

/** Turns anything that can be thrown into JSON that jsonb accepts. It never throws itself. */
export function errorRecord(thrown: unknown): ErrorRecord {
  let left = MAX_ERRORS;

  const visit = (value: unknown): ErrorRecord => {
    left--;
    try {
      if (!isObject(value)) return { name: "Error", message: storable(value, MAX_MESSAGE) };
      const record = ownFields(value);
      if (value.cause !== undefined && left > 0) record.cause = visit(value.cause);
      if (value instanceof AggregateError) {
        record.errors = value.errors.flatMap((member) => (left > 0 ? [visit(member)] : []));
      }
      return record;
    } catch {
      return { name: "Error", message: "What was thrown could not be read." };
    }
  };
  return visit(thrown);
}

/** One line for a log: the error and its causes. */
export function summarize({ name, message, cause }: ErrorRecord): string {
  const repeats = cause === undefined || message.includes(cause.message);
  return `${name}: ${message}${repeats ? "" : ` (${summarize(cause)})`}`;
}

function ownFields(error: Record<string, unknown>): ErrorRecord {
  const original = typeof error.message === "string" ? error.message : undefined;
  const message = original === undefined ? describeObject(error) : safeMessage(error, original);
  const record: ErrorRecord = {
    name: storable(typeof error.name === "string" ? error.name : "Error", 200),
    message: storable(message, MAX_MESSAGE),
  };
  const code = codeOf(error);
  if (typeof code === "string" || typeof code === "number") record.code = storable(code, 200);
  const status = httpStatus(error);
  if (status) record.status = status;
  if (typeof error.stack === "string") {
    const stack = original ? error.stack.replace(original, () => record.message) : error.stack;
    record.stack = storable(stack, MAX_STACK);
  }
  return record;
}

// These are the places where fetch wrappers, axios, got, Stripe and the AWS SDK keep the status.
function httpStatus(error: Record<string, unknown>): number | undefined {
  return [error, error.response, error.$metadata]
    .filter(isObject)
    .flatMap(({ status, statusCode, httpStatusCode }) => [status, statusCode, httpStatusCode])
    .find((value): value is number => typeof value === "number" && /^[345]\d\d$/.test(`${value}`));
}

// Drizzle's error for a failed query quotes its parameters, which are often values from the payload.
function safeMessage(error: unknown, message: string): string {
  if (isDrizzleQueryError(error)) return `Failed query: ${error.query}`;
  return error instanceof Error ? driverMessage(error) : message;
}

// Only the keys are listed, since an object that is thrown whole, such as a response, may hold anything.
function describeObject(value: object): string {
  return `An object with no message was thrown. Its keys: ${Object.keys(value).join(", ")}`;
}

function storable(value: unknown, max: number): string {
  const text = String(value);
  const cut = text.length > max ? `${text.slice(0, max)}…` : text;
  return cut.toWellFormed().replaceAll("\0", "\uFFFD");
}
