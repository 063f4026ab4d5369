// `worker.use`. Features have middleware of their own, which comes before the payload is read.
import { JobsError } from "../errors.js";
import type { Handler, Middleware } from "../types/job.js";
import type { SharedHandler } from "./seams.js";

/** The handler inside this middleware, the first outermost. In a batch, it wraps each job's part. */
export function within(
  all: readonly Middleware[],
  handler: Handler | SharedHandler,
): Handler | SharedHandler {
  if (all.length === 0) return handler;
  const wrap = (inner: Handler): Handler => all.reduceRight(around, inner);
  if (typeof handler === "function") return wrap(handler);
  return { ...handler, share: (runs) => handler.share(runs).map(wrap) };
}

function around(inner: Handler, middleware: Middleware): Handler {
  return async (job) => {
    let call: Promise<unknown> | undefined;
    let ended: { value: unknown } | undefined;
    const next = (): Promise<unknown> => {
      if (call)
        throw new JobsError(
          "ALREADY_SETTLED",
          "A middleware called next() twice. Throw, and the job is retried.",
        );
      call = (async () => inner(job))();
      call.then(
        (value) => (ended = { value }),
        () => (ended = { value: undefined }),
      );
      return call;
    };
    try {
      await middleware(job, next);
      // One that did not wait for the handler cannot have dealt with its error.
      return ended ? ended.value : await call;
    } finally {
      await call?.catch(() => {});
    }
  };
}
