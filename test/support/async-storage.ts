import { AsyncLocalStorage } from "node:async_hooks";
import { onTestFinished } from "vitest";

/** An AsyncLocalStorage for one test. Until it is disabled, it slows every promise in the process. */
export function asyncStorage<T>() {
  const storage = new AsyncLocalStorage<T>();
  onTestFinished(() => storage.disable());
  return storage;
}
