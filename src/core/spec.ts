import type { StandardSchemaV1 } from "@standard-schema/spec";
import { JobsError } from "../errors.js";
import { declaredSchedules, type Schedule } from "../features/cron/options.js";
import { type Limits, limitsOption } from "../features/limits/limits.js";
import type { RetentionRule } from "../features/retention/prune.js";
import {
  ageDuration,
  checkFunction,
  checkKeys,
  type Duration,
  describe,
  duration,
  invalid,
  isObject,
  MAX_INT,
  timerDuration,
  wholeNumber,
} from "../options.js";
import type { Tables } from "../schema/tables.js";
import type { DefineOptions } from "../types/queue.js";
import type { Telemetry } from "../types/telemetry.js";
import { requiredColumns } from "./link.js";
import { SUSPECT_AFTER } from "./recover.js";

/** What all the definitions of a queue share. */
export interface QueueSettings {
  tables: Tables;
  maxPayloadBytes: number;
  telemetry: Telemetry | undefined;
}

/** A definition's options, checked and with defaults filled in. */
export interface Spec extends QueueSettings {
  name: string;
  payload: StandardSchemaV1 | undefined;
  result: StandardSchemaV1 | undefined;
  link: ((payload: unknown) => unknown) | undefined;
  maxAttempts: number;
  maxLostWorkers: number;
  backoff: ((attempt: number) => Duration) | undefined;
  timeout: number;
  priority: number;
  retention: RetentionRule[];
  limits: Limits | undefined;
  schedules: Schedule[];
}

export type SpecOptions = DefineOptions<unknown, unknown> &
  Partial<Pick<Spec, "payload" | "result" | "link">>;

export const DEFAULT_LEASE = 30_000;
const MAX_NAME_LENGTH = 200;
const FINISHED = ["completed", "failed", "cancelled"] as const;

const OPTIONS = [
  "payload",
  "result",
  "link",
  "maxAttempts",
  "maxLostWorkers",
  "backoff",
  "timeout",
  "priority",
  "retention",
  "limit",
  "keyLimit",
  "schedule",
];

export function createSpec(queue: QueueSettings, name: string, options: SpecOptions): Spec {
  checkName(name);
  const where = `define("${name}")`;
  checkKeys(where, options, OPTIONS);
  const { maxAttempts = 20, maxLostWorkers = 5, timeout = "15m", priority = 0, link } = options;

  const required = requiredColumns(queue.tables);
  if (link !== undefined) checkFunction(`${where}: link`, link);
  else if (required.length > 0) {
    throw new JobsError(
      "INVALID_LINK",
      `${where} needs a \`link\` that fills the required column ${required.join(", ")}.`,
    );
  }

  return {
    ...queue,
    name,
    payload: schemaOption(`${where}: payload`, options.payload),
    result: schemaOption(`${where}: result`, options.result),
    link,
    maxAttempts: wholeNumber(`${where}: maxAttempts`, maxAttempts, 1),
    // Any lower, and a job could fail before it has run alone, for a neighbour's fault.
    maxLostWorkers: wholeNumber(`${where}: maxLostWorkers`, maxLostWorkers, SUSPECT_AFTER + 1),
    backoff: backoffOption(`${where}: backoff`, options.backoff),
    timeout: timerDuration(`${where}: timeout`, timeout, 1),
    priority: priorityOption(`${where}: priority`, priority),
    retention: retentionOption(`${where}: retention`, name, options.retention),
    limits: limitsOption(where, options.limit, options.keyLimit),
    schedules: declaredSchedules(`${where}: schedule`, options.schedule),
  };
}

export function priorityOption(what: string, value: unknown): number {
  return wholeNumber(what, value, -MAX_INT);
}

function checkName(name: unknown): void {
  const fits = typeof name === "string" && name.length > 0 && name.length <= MAX_NAME_LENGTH;
  if (fits && name === name.trim() && !/[\p{Cc}\p{Cs}]/u.test(name)) return;
  throw new JobsError(
    "INVALID_NAME",
    `A job's name must be 1 to ${MAX_NAME_LENGTH} characters, with no control character and no ` +
      `space at either end, but got ${describe(name)}.`,
  );
}

function schemaOption(what: string, value: unknown): StandardSchemaV1 | undefined {
  // `Object(...)`, because some libraries' schemas are functions.
  if (value === undefined || "~standard" in Object(value)) return value as Spec["payload"];
  throw invalid(what, "a Standard Schema, such as one from Zod, Valibot or ArkType", value);
}

function backoffOption(what: string, value: DefineOptions["backoff"]): Spec["backoff"] {
  if (value === undefined || typeof value === "function") return value;
  const fixed = duration(what, value);
  return () => fixed;
}

function retentionOption(what: string, name: string, value: unknown): RetentionRule[] {
  if (isObject(value)) checkKeys(what, value, FINISHED);
  return FINISHED.flatMap((status) => {
    const keep = isObject(value) ? value[status] : value;
    if (keep === undefined) return [];
    return [
      { name, status, keep: ageDuration(isObject(value) ? `${what}.${status}` : what, keep) },
    ];
  });
}
