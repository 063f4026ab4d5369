import { DBOS } from "@dbos-inc/dbos-sdk";
import { sql } from "drizzle-orm";
import { count } from "./database.js";
import { listClient, listWorker } from "./list.js";
import { runSteps } from "./steps.js";
import type { Payload, System } from "./system.js";

const LOOPS = 100;

function launch(systemDatabaseUrl: string): Promise<void> {
  DBOS.setConfig({ name: "bench", systemDatabaseUrl, logLevel: "error" });
  return DBOS.launch();
}

/** Workflows are called directly, which is faster than taking them from a DBOS queue. */
export const dbos: System = {
  async client({ postgres }, db) {
    // A launch creates its tables.
    await launch(postgres);
    await DBOS.shutdown();
    const workflows = (status: string) =>
      count(db, sql`dbos.workflow_status where status = ${status}`);
    return {
      ...(await listClient(db, () => workflows("SUCCESS"))),
      active: () => workflows("PENDING"),
      checkpoints: () => count(db, sql`dbos.operation_outputs`),
    };
  },

  async worker({ postgres }, { steps }, handle) {
    async function job(payload: Payload): Promise<void> {
      if (steps) await runSteps(steps, (name, work) => DBOS.runStep(work, { name }));
      await handle(payload);
    }
    const workflow = DBOS.registerWorkflow(job);
    await launch(postgres);
    return listWorker(postgres, LOOPS, workflow);
  },
};
