import type { AttemptOutcome, ErrorRecord } from "../schema/types.js";

/** A trace's headers, such as `traceparent`. They are stored with the job. */
export type TraceContext = Record<string, string>;

/** Hooks around enqueues and attempts. `drizzle-jobs/otel` provides them for OpenTelemetry. */
export interface Telemetry {
  /** Wraps the insert. For jobs from a query, `count` is unknown until the insert gives it. */
  enqueue<T extends readonly { id: number }[] | number>(
    jobs: { name: string; count?: number },
    insert: (trace?: TraceContext) => Promise<T>,
  ): Promise<T>;
  startAttempt(job: {
    id: number;
    name: string;
    attempt: number;
    /** Milliseconds from when the job was due to its claim. */
    wait: number;
    trace: TraceContext | undefined;
  }): AttemptTelemetry;
}

export interface AttemptTelemetry {
  /** Calls the handler, in the attempt's context. */
  run<T>(handler: () => T): T;
  /** `interrupted` is a cancel, a lost lease or a stop. */
  end(
    outcome: "completed" | "snoozed" | "parked" | "restarted" | "interrupted" | AttemptOutcome,
    error?: ErrorRecord,
  ): void;
}
