// Implements the queue's `Telemetry` hooks with OpenTelemetry: a producer span for each enqueue, a
// consumer span for each attempt, and metrics for both.

import {
  type Attributes,
  context,
  type MeterProvider,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type TracerProvider,
  trace,
} from "@opentelemetry/api";
import { errorRecord } from "../core/settle/error-record.js";
import { boolean, checkKeys } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { Telemetry, TraceContext } from "../types/telemetry.js";
import { destination, instrumentsOf, SCOPE } from "./instruments.js";

export interface OpenTelemetryOptions {
  /** `true` gives each attempt a trace of its own, with a link to the enqueue. */
  separateTraces?: boolean | undefined;
  /** Default: the global one. */
  tracerProvider?: TracerProvider | undefined;
  /** Default: the global one. */
  meterProvider?: MeterProvider | undefined;
}

/**
 * Records spans and metrics by OpenTelemetry's messaging conventions. Pass the result to
 * `createQueue(schema, { telemetry })`.
 */
export function openTelemetry(options: OpenTelemetryOptions = {}): Telemetry {
  checkKeys("openTelemetry", options, ["separateTraces", "tracerProvider", "meterProvider"]);
  const separate = boolean("openTelemetry: separateTraces", options.separateTraces ?? false);
  const tracer = () => (options.tracerProvider ?? trace).getTracer(SCOPE);

  return {
    async enqueue({ name, count }, insert) {
      const { sent, sendDuration } = instrumentsOf(options.meterProvider);
      let attributes = operation("send", name);
      const span = tracer().startSpan(`send ${name}`, { kind: SpanKind.PRODUCER, attributes });
      const active = trace.setSpan(context.active(), span);
      const headers: TraceContext = {};
      propagation.inject(active, headers);
      const stored = Object.keys(headers).length > 0 ? headers : undefined;

      const elapsed = stopwatch();
      try {
        const result = await context.with(active, () => insert(stored));
        if (typeof result === "number") count = result;
        else if (count === 1 && result[0]) span.setAttribute(MESSAGE_ID, String(result[0].id));
        return result;
      } catch (error) {
        attributes = { ...attributes, ...recordError(span, errorRecord(error)) };
        throw error;
      } finally {
        if (count !== undefined && count !== 1) span.setAttribute(BATCH_SIZE, count);
        span.end();
        sent.add(count ?? 0, attributes);
        sendDuration.record(elapsed(), attributes);
      }
    },

    startAttempt({ id, name, attempt, wait: waited, trace: headers = {} }) {
      const { consumed, wait, processDuration, attempts } = instrumentsOf(options.meterProvider);
      const attributes = operation("process", name);
      // The parent comes from the job's stored headers. The active context is the worker's, and has
      // nothing to do with this job.
      const creation = propagation.extract(ROOT_CONTEXT, headers);
      const producer = trace.getSpanContext(creation);
      const span = tracer().startSpan(
        `process ${name}`,
        {
          kind: SpanKind.CONSUMER,
          root: separate,
          links: producer ? [{ context: producer }] : [],
          attributes: { ...attributes, [MESSAGE_ID]: String(id), [ATTEMPT]: attempt },
        },
        creation,
      );
      consumed.add(1, attributes);
      wait.record(Math.max(waited, 0) / 1_000, destination(name));

      const elapsed = stopwatch();
      return {
        run: (handler) => context.with(trace.setSpan(creation, span), handler),
        end(outcome, error) {
          const failure = error && recordError(span, error);
          span.setAttribute(OUTCOME, outcome).end();
          processDuration.record(elapsed(), { ...attributes, ...failure });
          attempts.add(1, { ...destination(name), [OUTCOME]: outcome });
        },
      };
    },
  };
}

const MESSAGE_ID = "messaging.message.id";
const BATCH_SIZE = "messaging.batch.message_count";
const ATTEMPT = "messaging.drizzle_jobs.attempt";
const OUTCOME = "messaging.drizzle_jobs.outcome";

function operation(type: "send" | "process", name: string): Attributes {
  return {
    ...destination(name),
    "messaging.operation.name": type,
    "messaging.operation.type": type,
  };
}

/**
 * Records the error on the span, and returns the attributes for metrics. It takes an ErrorRecord
 * because a raw error may hold a query's parameters.
 */
function recordError(span: Span, { name, message, code, stack }: ErrorRecord): Attributes {
  const attributes = { "error.type": name === "JobsError" && code ? code : name };
  span.recordException({ name, message, ...(stack && { stack }) });
  span.setAttributes(attributes).setStatus({ code: SpanStatusCode.ERROR, message });
  return attributes;
}

function stopwatch(): () => number {
  const startedAt = performance.now();
  return () => (performance.now() - startedAt) / 1_000;
}
