import type { StandardSchemaV1 } from "@standard-schema/spec";
import { createDefinition } from "./core/define/definition.js";
import { Registry } from "./core/define/registry.js";
import { createSpec, type SpecOptions } from "./core/define/spec.js";
import type { Spec } from "./core/hooks.js";
import { cancel } from "./core/manage/cancel.js";
import { retry } from "./core/manage/retry.js";
import { conditionOf } from "./core/manage/which.js";
import { completeJob, extendJob, failJob } from "./core/manual-loop.js";
import { checkHandle, type Database, type Handle } from "./db/handle.js";
import { batches } from "./features/batches/index.js";
import { contextFrom } from "./features/context/index.js";
import { cron } from "./features/cron/index.js";
import { dependencies } from "./features/dependencies/index.js";
import { failureJobs } from "./features/failure-jobs/index.js";
import { fifo } from "./features/fifo/index.js";
import { limits } from "./features/limits/index.js";
import { linkValues } from "./features/link-values/index.js";
import { presence } from "./features/presence/index.js";
import { results } from "./features/results/index.js";
import { retention } from "./features/retention/index.js";
import { telemetryOf } from "./features/telemetry/index.js";
import { unique } from "./features/unique/index.js";
import { watching } from "./features/watch/index.js";
import { workflows } from "./features/workflows/index.js";
import { createMessage } from "./features/workflows/messages/messages.js";
import { fromOption, noSuchStep, retryFrom } from "./features/workflows/retry-from.js";
import { boolean, checkFunction, checkKeys, wholeNumber } from "./options.js";
import { findTables } from "./schema/tables.js";
import type { DefineOptions, LinkOption } from "./types/define-options.js";
import type {
  ClaimedJob,
  ClaimOptions,
  Definition,
  LinkOf,
  QueueTables,
  RetryOptions,
  Which,
} from "./types/queue.js";
import type { Telemetry } from "./types/telemetry.js";
import type { InputOf, OutputOf, Stored } from "./types/values.js";
import type { Message } from "./types/waits.js";
import type { Worker, WorkerOptions } from "./types/worker.js";
import { freshContext } from "./worker/running/fresh-context.js";
import { QueueWorker } from "./worker/worker.js";

export interface QueueOptions<Context = unknown> {
  /** Called at each enqueue, as to read a request's id. Handlers get its JSON as `job.context`. */
  context?: (() => Context) | undefined;
  /** Lets a name be defined again, for a development server that runs a changed module anew. */
  hotReload?: boolean | undefined;
  /** The largest payload or result, in bytes of JSON. Default 1 MiB, at most 64 MiB. */
  maxPayloadBytes?: number | undefined;
  /** `false` sends no NOTIFY, and leaves workers to find new jobs by polling. */
  notify?: boolean | undefined;
  /** Traces and metrics: `openTelemetry()` from `drizzle-jobs/otel`. */
  telemetry?: Telemetry | undefined;
}

/** `Link` is the app's own columns on the jobs table. */
export interface Queue<Link = Record<never, never>, Context = unknown> {
  /** Defines a job, by a Standard Schema in `payload` or by a type: `define<{ id: number }>("name")`. */
  define<
    Payload = unknown,
    Result extends StandardSchemaV1 | undefined = undefined,
    Given extends Link = Link,
    Schema extends StandardSchemaV1 | undefined = undefined,
  >(
    name: string,
    ...options: Optional<
      DefineOptions<
        NoInfer<InputOf<Schema, Payload>>,
        NoInfer<OutputOf<Schema, Stored<Payload>>>
      > & {
        payload?: Schema;
        result?: Result;
      } & LinkOption<NoInfer<OutputOf<Schema, Stored<Payload>>>, Link, Given>
    >
  ): Definition<
    InputOf<Schema, Payload>,
    OutputOf<Schema, Stored<Payload>>,
    InputOf<Result>,
    OutputOf<Result>,
    Link
  >;

  /** Defines a message that the app sends to jobs, whose data a Standard Schema checks. */
  message<Name extends string, Schema extends StandardSchemaV1>(
    name: Name,
    schema: Schema,
  ): Message<Name, InputOf<Schema>, OutputOf<Schema>>;
  /** Defines one with no data, or by its data's type alone: `message<{ by: string }>("name")`. */
  message<Data = unknown, Name extends string = string>(
    name: Name,
  ): Message<Name, Data, Stored<Data>>;

  worker<Tx>(db: Database<Tx>, options?: WorkerOptions): Worker<Tx, Link, Context>;

  /** Cancels the unfinished jobs that match, with their children, and resolves to their number. */
  cancel(tx: Handle, which: Which): Promise<number>;
  /** Gives the failed and cancelled jobs that match fresh attempts, and resolves to their number. */
  retry(tx: Handle, which: Which, options?: RetryOptions): Promise<number>;

  /** Completes a job from `claim`. Throws LEASE_LOST if it is no longer the caller's. */
  complete(db: Handle, job: ClaimedJob, result?: unknown): Promise<void>;
  /** Fails this attempt of a job from `claim`. Throws LEASE_LOST as `complete` does. */
  fail(db: Handle, job: ClaimedJob, error: unknown): Promise<void>;
  /** Renews the lease of a job from `claim`. Throws LEASE_LOST as `complete` does. */
  extend(db: Handle, job: ClaimedJob, options?: Pick<ClaimOptions, "lease">): Promise<void>;
}

type Optional<Options> = Options extends { link: unknown }
  ? [options: Options]
  : [options?: Options];

const MIB = 2 ** 20;

// The features may be listed in any order.
const FEATURES = [
  unique,
  workflows,
  dependencies,
  fifo,
  limits,
  cron,
  batches,
  failureJobs,
  linkValues,
  results,
  watching,
  retention,
  presence,
];

/** Makes the queue over the tables in your schema module. It opens no connection. */
export function createQueue<Schema extends QueueTables, Context = unknown>(
  schema: Schema,
  options: QueueOptions<Context> = {},
): Queue<LinkOf<Schema>, Context> {
  checkKeys("createQueue", options, [
    "maxPayloadBytes",
    "notify",
    "telemetry",
    "context",
    "hotReload",
  ]);
  const { maxPayloadBytes = MIB, notify = true, telemetry, context, hotReload = false } = options;
  if (telemetry !== undefined)
    checkFunction("createQueue: telemetry.startAttempt", telemetry?.startAttempt);
  if (context !== undefined) checkFunction("createQueue: context", context);
  const tables = {
    ...findTables(schema, boolean("createQueue: notify", notify)),
    features: [
      ...(context ? [contextFrom(context)] : []),
      ...(telemetry ? [telemetryOf(telemetry)] : []),
      ...FEATURES,
    ],
    specs: new Map<string, Spec>(),
    hotReload: boolean("createQueue: hotReload", hotReload),
  };
  const isolate = freshContext();
  const registry = new Registry({
    tables,
    maxPayloadBytes: wholeNumber("createQueue: maxPayloadBytes", maxPayloadBytes, 1, 64 * MIB),
  });

  const specOf = (where: string, db: Handle, job: ClaimedJob): Spec => {
    checkHandle(where, db);
    return registry.specOfClaimed(where, job);
  };

  const queue: Queue<LinkOf<Schema>, Context> = {
    define(name: string, options: unknown = {}) {
      const spec = createSpec(registry.settings, name, options as SpecOptions);
      return registry.add(spec, createDefinition(spec)) as never;
    },
    message: (name: string, schema?: unknown) =>
      registry.addMessage(createMessage(registry.settings, name, schema)),
    worker: (db, options) => new QueueWorker(db, tables, isolate, options) as never,

    async cancel(tx, which) {
      checkHandle("cancel", tx);
      const condition = conditionOf("cancel", which, tables, "cancel");
      return cancel(tx, tables, condition, { sparesFollowUps: true });
    },
    async retry(tx, which, options = {}) {
      checkHandle("retry", tx);
      const condition = conditionOf("retry", which, tables, "retry");
      checkKeys("retry", options, ["from"]);
      const from = fromOption("retry", options.from);
      if (from === undefined) return retry(tx, tables, condition);
      const count = await retryFrom(tx, tables, condition, from);
      if (count === undefined) throw noSuchStep(from);
      return count;
    },

    complete: async (db, job, result) => completeJob(specOf("complete", db, job), db, job, result),
    fail: async (db, job, error) => failJob(specOf("fail", db, job), db, job, error),
    extend: async (db, job, options) => extendJob(specOf("extend", db, job), db, job, options),
  };
  return registry.attachTo(queue);
}
