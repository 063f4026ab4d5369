import { DBOS } from "@dbos-inc/dbos-sdk";
import { sql } from "drizzle-orm";
import { count } from "./database.js";
import { listClient, listWorker } from "./list.js";
import { roundTrips, type Trips } from "./round-trips.js";
import { runSteps } from "./steps.js";
import type { Payload, System } from "./system.js";

function launch(systemDatabaseUrl: string): Promise<void> {
  DBOS.setConfig({ name: "bench", systemDatabaseUrl, logLevel: "error" });
  return DBOS.launch();
}

/** Workflows are called directly, which is faster than taking them from a DBOS queue. */
export const dbos = (loops: number): System => ({
  async client({ postgres }, db) {
    // A launch creates its tables.
    await launch(postgres);
    await DBOS.shutdown();
    const workflows = (status: string) =>
      count(db, sql`dbos.workflow_status where status = ${status} and name = 'job'`);
    return {
      ...(await listClient(db, () => workflows("SUCCESS"))),
      active: () => workflows("PENDING"),
      checkpoints: () => count(db, sql`dbos.operation_outputs`),
    };
  },

  async worker({ postgres }, { steps, waits }, handle) {
    const child = DBOS.registerWorkflow(async (n: number) => n + 1, { name: "child" });
    const trips: Trips = {
      sleep: (ms) => DBOS.sleep(ms),
      step: (work) => DBOS.runStep(work, { name: "ask" }),
      receive: () => DBOS.recv<number>("answer", 600),
      call: (n) => child(n),
    };
    async function job(payload: Payload): Promise<void> {
      if (steps) await runSteps(steps, (name, work) => DBOS.runStep(work, { name }));
      const id = DBOS.workflowID as string;
      if (waits) await roundTrips(payload, trips, (n) => DBOS.send(id, n, "answer").then(() => 1));
      await handle(payload);
    }
    const workflow = DBOS.registerWorkflow(job, { name: "job" });
    await launch(postgres);
    return listWorker(postgres, loops, workflow);
  },
});
