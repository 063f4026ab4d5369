import type { Worker, WorkerEvents } from "drizzle-jobs";
import { vi } from "vitest";

/** Resolves to a worker's next `count` events of one kind. Call it before their cause. */
export function nextEvents<Name extends keyof WorkerEvents>(
  workers: Pick<Worker, "on"> | Pick<Worker, "on">[],
  name: Name,
  count = 1,
) {
  const events: WorkerEvents[Name][] = [];
  return new Promise<WorkerEvents[Name][]>((resolve) => {
    for (const worker of [workers].flat()) {
      worker.on(name, (event) => events.push(event) === count && resolve([...events]));
    }
  });
}

/** A promise that the test opens, for holding a handler at a known point. */
export function gate<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export function aborted(signal: AbortSignal) {
  return new Promise<unknown>((resolve) => {
    if (signal.aborted) resolve(signal.reason);
    signal.addEventListener("abort", () => resolve(signal.reason));
  });
}

/** For a state that raises no event here, such as a row that another process changes. */
export function eventually<T>(assertion: () => T | Promise<T>, timeout = 45_000) {
  return vi.waitFor(assertion, { timeout, interval: 25 });
}

/** All the events of an iterable, once it has ended. */
export async function collect<T>(events: AsyncIterable<T>) {
  const seen: T[] = [];
  for await (const event of events) seen.push(event);
  return seen;
}
