// An app and two workers of an earlier release, each a process. bench/upgrade.ts uses them too.
import { Child } from "../support/processes.js";

const PROGRAM = new URL("programs/traffic.ts", import.meta.url);

export interface Report {
  /** By "enqueue", "read", "delete" and "job". */
  counts: Record<string, number>;
  /** In milliseconds. */
  longest: Record<string, number>;
  errors: string[];
}

/** The app reads and deletes among the first `orders` orders. */
export function startTraffic(input: { url: string; release: string; orders: number }) {
  const children = ["app", "worker", "worker"].map(
    (role) => new Child(PROGRAM, { ...input, role }),
  );
  let turns = 0;
  return {
    ready: () => Promise.all(children.map((child) => child.message("ready"))),
    stop: async () => void (await Promise.all(children.map((child) => child.kill()))),

    /** What has happened since the last report. */
    async report(): Promise<Report> {
      const turn = turns++;
      const sum: Report = { counts: {}, longest: {}, errors: [] };
      for (const child of children) {
        child.send("report", { turn });
        const part = (await child.message("report", { turn })) as unknown as Report;
        for (const [what, count] of Object.entries(part.counts)) {
          sum.counts[what] = (sum.counts[what] ?? 0) + count;
        }
        Object.assign(sum.longest, part.longest);
        sum.errors.push(...part.errors);
      }
      return sum;
    },
  };
}
