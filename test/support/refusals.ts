import { createQueue, type JobsError } from "drizzle-jobs";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";

export type Case = [options: unknown, message: RegExp];

export const newQueue = () => createQueue(schema);

/** A definition named "sync", on a queue of its own. */
export const define = (options = {}) => newQueue().define("sync", options);

export function expectInvalid(error: JobsError, message: RegExp) {
  expect(error).toMatchObject({ code: "INVALID_OPTION", message: expect.stringMatching(message) });
}
