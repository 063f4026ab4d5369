import { expect } from "vitest";
import { eventually } from "./events.js";
import { launch } from "./processes.js";
import { range } from "./queue-checks.js";

/** One run of a handler in programs/worker.ts, timed by the database. */
export interface Run {
  id: number;
  name: string;
  payload: { n?: number; tenant?: string };
  claimed: number;
  started: number;
  ended: number;
}

/** Starts processes of programs/worker.ts. `define` has each name's options. */
export async function launchWorkers(count: number, url: string, define: object, worker = {}) {
  const program = new URL("programs/worker.ts", import.meta.url);
  const children = range(count).map(() => launch(program, { url, define, worker }));
  await Promise.all(children.map((child) => child.message("ready")));
  const runs = () =>
    (children.flatMap((child) => child.messages("ran")) as unknown as Run[]).sort(
      (a, b) => a.started - b.started,
    );
  return {
    children,
    output: () => children.map((child) => child.output).join(""),
    /** All the runs so far in the order of their starts, once there are `count`. */
    async runs(count: number) {
      await eventually(() => expect(runs().length).toBeGreaterThanOrEqual(count));
      return runs();
    },
  };
}

export const mostAtOnce = (runs: Run[]) =>
  Math.max(
    ...runs.map(
      ({ started }) => runs.filter((run) => run.started <= started && started < run.ended).length,
    ),
  );

export const mostClaimedIn = (period: number, runs: Run[]) =>
  Math.max(
    ...runs.map(
      ({ claimed }) =>
        runs.filter((run) => run.claimed >= claimed && run.claimed < claimed + period).length,
    ),
  );
