// The public types of the options of `queue.define`.

import type { Duration } from "../options.js";
import type { Definition, ScheduleOptions } from "./queue.js";
import type { Key } from "./values.js";

/** How long finished jobs are kept: one duration for all, or a duration for each final status. */
export type Retention =
  Duration | { completed?: Duration; failed?: Duration; cancelled?: Duration };

export interface LimitOptions {
  /** How many jobs may run at once. */
  concurrency?: number | undefined;
  /** At most `max` jobs start in any period of length `per`. */
  rate?: { max: number; per: Duration } | undefined;
}

export interface NameLimitOptions extends LimitOptions {
  /** Definitions with the same group share one limit, as when they all call one outside API. */
  group?: Key | undefined;
}

export interface KeyLimitOptions<Payload> extends LimitOptions {
  /**
   * Gives the key, such as a tenant, that a job counts against. Each key has its own limit, and
   * workers serve the keys round-robin.
   */
  key: (payload: Payload) => Key;
}

/** A schedule in `queue.define`. If a definition has several, give each its own `key`. */
export type DeclaredSchedule<Input = unknown> = ScheduleOptions<Input> & { key?: Key | undefined };

export interface DefineOptions<Input = unknown, Payload = unknown> {
  /**
   * Limits how many jobs of this definition run at once or start in a period, across all workers.
   */
  limit?: NameLimitOptions | undefined;
  /** Like `limit`, but counted separately for each key, such as a tenant. */
  keyLimit?: KeyLimitOptions<Payload> | undefined;
  /** Enqueues this job on a cron schedule, as long as a running worker handles this definition. */
  schedule?:
    | (undefined extends Input ? string : never)
    | DeclaredSchedule<Input>
    | readonly DeclaredSchedule<Input>[]
    | undefined;
  /**
   * Some jobs must replay their steps in the recorded order, and fail if a deploy changes that
   * order. Raise the version with such a deploy, and those jobs adopt the new order. Default 1.
   */
  version?: number | undefined;
  /**
   * How many attempts may throw or time out before the job fails for good. A step that completes
   * resets the count. Default 20.
   */
  maxAttempts?: number | undefined;
  /**
   * How many times a job's worker may crash or freeze before the job fails for good. Default 5.
   * With 1, a job never starts again after a crash.
   */
  maxLostWorkers?: number | undefined;
  /** The wait after the first, second, … failed attempt. Default: 1 s, doubling up to an hour. */
  backoff?: Duration | ((failures: number, error: unknown) => Duration) | undefined;
  /** How long one attempt may run. Default 15 minutes. */
  timeout?: Duration | undefined;
  /**
   * How long a job stays with a worker that has gone silent. If the handler blocks the event loop,
   * make this longer than its longest block. Default: the worker's `lease`.
   */
  lease?: Duration | undefined;
  /** Among the jobs of this definition, a higher priority runs first. Default 0. */
  priority?: number | undefined;
  /**
   * Another definition, whose job is enqueued with the same payload when this job fails for good.
   */
  onFailed?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** Another definition, whose job is enqueued with the same payload when this job is cancelled. */
  onCancelled?: Pick<Definition<Input>, "name" | "enqueue"> | undefined;
  /** How long finished jobs are kept before workers delete them. Default: for ever. */
  retention?: Retention | undefined;
}

/**
 * The `link` option, which gives a job's values for the columns that the app has added to `jobs`.
 * It is required if any of those columns is, and may return no other key.
 */
export type LinkOption<Payload, Link, Given> =
  Record<never, never> extends Link
    ? { link?: LinkFunction<Payload, Link, Given> }
    : { link: LinkFunction<Payload, Link, Given> };

// The intersection is used only where there are unknown keys. Used always, it would let through an
// object whose keys are all wrong.
type LinkFunction<Payload, Link, Given> = (
  payload: Payload,
) => keyof Given extends keyof Link
  ? Given
  : Given & { [Key in Exclude<keyof Given, keyof Link>]: never };
