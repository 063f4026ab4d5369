import { setTimeout as sleep } from "node:timers/promises";
import { withClient } from "../support/databases.js";
import type { PostgresServer } from "../support/postgres-server.js";
import { LEASE, type Post } from "./fleet.js";
import { Random } from "./random.js";

interface Scene {
  server: PostgresServer;
  fleet: Post[];
  random: Random;
}

/** Long enough for another worker to recover a job and finish it. */
const PAST_THE_LEASE = 2.5 * LEASE;

/** Each does its damage, and resolves once the cause is gone. The workers have to do the rest. */
export const FAULTS: Record<string, (scene: Scene) => Promise<unknown>> = {
  async "kill a worker"({ fleet, random }) {
    const post = random.pick(fleet.filter(({ lasting }) => !lasting));
    await post.kill();
    await post.start();
  },

  async "freeze a worker"({ fleet, random }) {
    const { child } = random.pick(fleet);
    child.signal("SIGSTOP");
    await sleep(random.between(LEASE / 4, PAST_THE_LEASE));
    child.signal("SIGCONT");
  },

  // The case that the fence is for: a handler goes on after another worker has done its job.
  async "freeze a worker as it starts a job"({ server, fleet, random }) {
    const { child } = random.pick(fleet);
    const before = child.messages("frozen").length;
    child.send("freeze at next job", { on: true });
    await sleep(PAST_THE_LEASE / 2);
    child.send("freeze at next job", { on: false });
    await sleep(PAST_THE_LEASE / 2);

    const frozen = child.messages("frozen")[before];
    const query = "select from jobs where id = $1 and finished_at is not null";
    await withClient(server.url(), async (client) => {
      for (let tries = 0; frozen && tries < 100; tries++) {
        if ((await client.query(query, [frozen.id])).rowCount) break;
        await sleep(200);
      }
    });
    child.signal("SIGCONT");
  },

  async "cut a worker's connections"({ fleet, random }) {
    const { proxy } = random.pick(fleet);
    proxy.newcomers = "cut";
    proxy.damageAll("cut");
    await sleep(random.between(0, 1.5 * LEASE));
    proxy.newcomers = undefined;
  },

  async "stall a worker's connections"({ fleet, random }) {
    const { proxy } = random.pick(fleet);
    proxy.newcomers = random.oneIn(2) ? "stall" : undefined;
    proxy.damageAll("stall");
    await sleep(random.between(LEASE / 4, PAST_THE_LEASE));
    proxy.newcomers = undefined;
    proxy.damageAll("cut");
  },

  async "lose the replies to commits"({ fleet }) {
    const cuts = fleet.map(({ proxy }) => proxy.next("reply", /COMMIT/, "cut"));
    await Promise.race([Promise.all(cuts), sleep(LEASE)]);
  },

  async "terminate every backend"({ server }) {
    await withClient(server.url(), (client) =>
      client.query(`
        select pg_terminate_backend(pid) from pg_stat_activity
        where backend_type = 'client backend' and pid <> pg_backend_pid()`),
    );
  },

  async "restart PostgreSQL"({ server }) {
    await server.stop("fast");
    await server.start();
  },

  async "crash PostgreSQL"({ server, random }) {
    await server.stop("immediate");
    await sleep(random.between(0, 1.5 * LEASE));
    await server.start();
  },
};

/** `count` faults in a seeded order, in which every kind comes once before any comes again. */
export function planFaults(count: number, seed: string) {
  const random = new Random(seed);
  const plan: string[] = [];
  while (plan.length < count) plan.push(...random.shuffled(Object.keys(FAULTS)));
  return plan.slice(0, count);
}
