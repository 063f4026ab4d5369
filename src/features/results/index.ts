// `definition.waitFor`: waits for a job's result from any process, and reports its progress.
import type { Spec, TablesAndFeatures } from "../../core/hooks.js";
import type { Host, WorkerFeature } from "../../worker/hooks.js";
import { calledFrom } from "../../worker/running/called-from.js";
import { waitFor } from "./wait-for.js";

/** The queue's latest worker in this process, and the names that it has been warned about. */
const workers = new WeakMap<TablesAndFeatures, { reporter: Host["reporter"]; warned: Set<Spec> }>();

export const results: WorkerFeature = {
  methods: (spec) => ({
    waitFor(db, id, options) {
      warnInHandler(spec);
      return waitFor(spec, db, id, options);
    },
  }),
  services({ tables, reporter }) {
    workers.set(tables, { reporter, warned: new Set() });
    return [];
  },
};

/** Warns once for each name if a handler calls `waitFor`, which can deadlock a worker. */
function warnInHandler(spec: Spec): void {
  const { name, tables } = spec;
  const worker = workers.get(tables);
  if (!worker || worker.warned.has(spec)) return;
  // The stack trace from the callback of a step or of `job.complete` may not reach back to the
  // handler, so their frames are looked for too.
  if (!calledFrom("awaitJobHandler", "awaitJobBranch", "awaitJobStep", "awaitJobCompletion"))
    return;
  worker.warned.add(spec);
  const text = `A handler holds its slot while it calls waitFor of "${name}", and if all slots wait like that, the awaited job cannot run. Use job.call() in worker.handle(), which frees the slot`;
  worker.reporter.log("warn", text, { name });
}
