// The app's middleware, from `worker.use`. Features have middleware of their own, which runs before the
// payload is read: see attempt.ts.
import { JobsError } from "../../errors.js";
import type { Handler, Job, Middleware, RunOutcomeName } from "../../types/job.js";
import type { SharedHandler } from "../hooks.js";
import { quietRejection, runOf } from "./handler-job.js";

/**
 * Wraps the handler in this middleware, the first outermost. In a batch, the middleware wraps each job's
 * part.
 */
export function within(
  all: readonly Middleware[],
  handler: Handler | SharedHandler,
): Handler | SharedHandler {
  if (all.length === 0) return handler;
  const wrap = (inner: Handler): Handler => all.reduceRight(around, inner);
  if (typeof handler === "function")
    return Object.assign(wrap(untilParked(handler)), { hasMiddleware: true });
  return { ...handler, share: (runs) => handler.share(runs).map(wrap) };
}

/** A parked handler never returns, but the middleware around it has to, or it would leak what it holds. */
function untilParked(handler: Handler): Handler {
  return (job) =>
    new Promise((resolve, reject) => {
      const running = runOf(job);
      running.inMiddleware = false;
      running.returnToMiddleware = () => {
        running.inMiddleware = true;
        resolve(undefined);
      };
      // called-from.ts looks for this method's name in stack traces.
      const call = {
        async awaitJobHandler(): Promise<unknown> {
          try {
            const value = await running.callHandler(handler, job);
            running.handlerEnded({ value });
            return value;
          } catch (thrown) {
            running.handlerEnded({ thrown });
            throw thrown;
          } finally {
            running.inMiddleware = true;
          }
        },
      };
      call.awaitJobHandler().then(resolve, reject);
    });
}

/**
 * The promise that `next` returns. `await` calls the `then` of a subclass, which shows whether the
 * middleware has waited for it.
 */
class NextPromise extends Promise<RunOutcomeName> {
  awaited = false;

  // biome-ignore lint/suspicious/noThenProperty: it is a promise
  override then<Value = RunOutcomeName, Caught = never>(
    onValue?: ((value: RunOutcomeName) => Value | PromiseLike<Value>) | null,
    onError?: ((error: unknown) => Caught | PromiseLike<Caught>) | null,
  ): Promise<Value | Caught> {
    this.awaited = true;
    return super.then(onValue, onError);
  }
}

function around(inner: Handler, middleware: Middleware): Handler {
  // called-from.ts looks for this method's name in stack traces.
  const layer = {
    async awaitJobMiddleware(job: Job, next: () => Promise<RunOutcomeName>): Promise<void> {
      runOf(job).inMiddleware = true;
      await middleware(job, next);
    },
  };
  return async (job) => {
    let result: Promise<unknown> | undefined;
    let call: NextPromise | undefined;
    let rejected = false;
    let over = false;
    const next = (): Promise<RunOutcomeName> => {
      if (call) throw misuse("twice. Throw, and the job is retried");
      // The job may be running elsewhere by now, and a batch has gone on without it.
      if (job.signal.aborted) return quietRejection(job.signal.reason);
      if (over) return quietRejection(misuse("after it had returned"));
      const running = new Promise((resolve) => resolve(inner(job)));
      result = running;
      call = new NextPromise((resolve) => resolve(running.then(() => runOf(job).outcomeSoFar())));
      call.catch(() => (rejected = true));
      call.awaited = false;
      return call;
    };
    try {
      await layer.awaitJobMiddleware(job, next);
      // A middleware that did not wait for the handler cannot have dealt with its error.
      return rejected && call?.awaited ? undefined : result;
    } catch (error) {
      await call?.catch(() => {});
      throw error;
    } finally {
      over = true;
    }
  };
}

function misuse(how: string): JobsError {
  return new JobsError("ALREADY_SETTLED", `A middleware called next() ${how}.`);
}
