import { AsyncResource } from "node:async_hooks";

export type Isolate = <T>(work: () => T) => T;

/**
 * Gives a function that runs work with no AsyncLocalStorage. A worker that is started inside one
 * tenant's request would otherwise show that tenant's store to every handler.
 *
 * Node has no call for this. The nearest is a resource that was made before any request, which is
 * why `createQueue` makes it. An app may load its modules during a request, though, so the stores
 * that Node has copied onto the resource are cleared as well.
 */
export function freshContext(): Isolate {
  const root = new AsyncResource("drizzle-jobs");
  for (const key of Object.getOwnPropertySymbols(root)) {
    if (/^(kResourceStore|context_frame)$/.test(key.description ?? ""))
      Reflect.set(root, key, undefined);
  }
  // A new resource each time, so that what one handler enters does not reach the next.
  const next = (): AsyncResource => new AsyncResource("drizzle-jobs");
  return (work) => root.runInAsyncScope(next).runInAsyncScope(work);
}
