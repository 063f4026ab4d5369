import { JobsError } from "../../errors.js";
import {
  checkFunction,
  checkKeys,
  describe,
  duration,
  invalid,
  MAX_INT,
  timerDuration,
  wholeNumber,
} from "../../options.js";
import type { DefineOptions } from "../../types/define-options.js";
import { requiredColumns } from "../enqueue/link.js";
import type { QueueSettings, Spec } from "../hooks.js";
import { SUSPECT_AFTER } from "../recover.js";

export type SpecOptions = DefineOptions & Partial<Pick<Spec, "payload" | "result" | "link">>;

export const DEFAULT_LEASE = 30_000;
/**
 * A shorter lease would run out between two round trips. The limit also catches seconds that were given as
 * milliseconds.
 */
export const MIN_LEASE = 100;
const MAX_NAME_LENGTH = 200;

const DEFINE_OPTIONS = [
  "payload",
  "result",
  "link",
  "maxAttempts",
  "maxLostWorkers",
  "backoff",
  "timeout",
  "lease",
  "priority",
];
export const ENQUEUE_OPTIONS = ["delay", "runAt", "priority", "maxAttempts", "timeout"];

/** Checks the options of `queue.define`, and fills in their defaults. */
export function createSpec(queue: QueueSettings, name: string, options: SpecOptions): Spec {
  checkName("job", name);
  const where = `define("${name}")`;
  const { features } = queue.tables;
  const ofFeatures = (kind: "defineOptions" | "enqueueOptions"): string[] =>
    features.flatMap((feature) => feature[kind]?.names ?? []);
  checkKeys(where, options, [...DEFINE_OPTIONS, ...ofFeatures("defineOptions")]);
  const { maxAttempts = 20, maxLostWorkers = 5, timeout = "15m", priority = 0 } = options;
  const { link, lease } = options;

  const required = requiredColumns(queue.tables);
  if (link !== undefined) checkFunction(`${where}: link`, link);
  else if (required.length > 0) {
    throw new JobsError(
      "INVALID_LINK",
      `${where} needs a \`link\` that fills the required column ${required.join(", ")}.`,
    );
  }

  const spec: Spec = {
    ...queue,
    name,
    payload: schemaOption(`${where}: payload`, options.payload),
    result: schemaOption(`${where}: result`, options.result),
    link,
    maxAttempts: wholeNumber(`${where}: maxAttempts`, maxAttempts, 1),
    maxLostWorkers: lossesOption(`${where}: maxLostWorkers`, maxLostWorkers),
    backoff: backoffOption(`${where}: backoff`, options.backoff),
    timeout: timerDuration(`${where}: timeout`, timeout, 1),
    lease: lease === undefined ? undefined : timerDuration(`${where}: lease`, lease, MIN_LEASE),
    priority: priorityOption(`${where}: priority`, priority),
    enqueueOptions: [...ENQUEUE_OPTIONS, ...ofFeatures("enqueueOptions")],
  };
  for (const feature of features)
    Object.assign(spec, feature.defineOptions?.read(where, options, spec));
  return spec;
}

export function priorityOption(what: string, value: unknown): number {
  return wholeNumber(what, value, -MAX_INT);
}

function lossesOption(what: string, value: unknown): number {
  if (value !== SUSPECT_AFTER) return wholeNumber(what, value, 1);
  const advice =
    "With 2, a job could fail for a neighbour's crashes before it is kept apart from it.";
  throw invalid(what, "1, or at least 3", value, advice);
}

/** True if a job that may have started when its worker was lost is never to start again. */
export function startsOnce(spec: Spec): boolean {
  return spec.maxLostWorkers === 1;
}

export function checkName(owner: "job" | "message", name: unknown): void {
  const fits = typeof name === "string" && name.length > 0 && name.length <= MAX_NAME_LENGTH;
  if (fits && name === name.trim() && !/[\p{Cc}\p{Cs}]/u.test(name)) return;
  throw new JobsError(
    "INVALID_NAME",
    `A ${owner}'s name must be 1 to ${MAX_NAME_LENGTH} characters, with no control character and no ` +
      `space at either end, but got ${describe(name)}.`,
  );
}

export function schemaOption(what: string, value: unknown): Spec["payload"] {
  // `Object(...)`, because some libraries' schemas are functions.
  if (value === undefined || "~standard" in Object(value)) return value as Spec["payload"];
  throw invalid(what, "a Standard Schema, such as one from Zod, Valibot or ArkType", value);
}

export function backoffOption(what: string, value: DefineOptions["backoff"]): Spec["backoff"] {
  if (value === undefined || typeof value === "function") return value;
  const fixed = duration(what, value);
  return () => fixed;
}
