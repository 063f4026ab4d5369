// A committed message from sendOrEnqueue is handled once, even if it meets a job that is just ending.
import { sql } from "drizzle-orm";
import { z } from "zod";
import { queue, type Workload } from "../workload.js";

const posted = queue.message("posted", z.object({ batch: z.number(), place: z.number() }));
const inbox = queue.define<{ quiet: number; restarts: boolean }>("inbox");

/** How many messages a job takes in one round. */
const PER_ROUND = 3;

export const workload: Workload = {
  weight: 1,
  setup: `
    create table posted (key int not null, batch int not null, place int not null);
    create table handled (n bigserial, key int not null, batch int not null, place int not null)`,

  // A transaction has one key, since two that took several in different orders could deadlock.
  async produce(tx, { id: batch, size }, random) {
    // The keys move on, so that no outage is long enough to fill an inbox.
    const key = Math.floor(batch / 100) + random.between(0, 1);
    const payload = { quiet: random.pick([0, 20, 300]), restarts: random.oneIn(2) };
    const to = { job: inbox, payload, uniqueKey: key };
    let added = 0;
    for (let place = 0; place < Math.ceil(size / 3); place++) {
      const { duplicate } = await posted.sendOrEnqueue(tx, to, { batch, place });
      await tx.execute(sql`insert into posted values (${key}, ${batch}, ${place})`);
      if (!duplicate) added++;
    }
    return added;
  },

  handle(worker) {
    worker.handle(inbox, async (job) => {
      for (let turn = 0; turn < PER_ROUND; turn++) {
        const next = await job.receive(`next ${turn}`, posted, { timeout: job.payload.quiet });
        if (!next) return;
        const record = sql`
          insert into handled (key, batch, place)
          select unique_key::int, ${next.data.batch}, ${next.data.place} from jobs where id = ${job.id}`;
        await job.step(`handle ${turn}`, async (tx) => void (await tx.execute(record)), {
          transaction: true,
        });
      }
      // Few messages come just as a job ends, so the others end with theirs unread, and the queue restarts them.
      if (job.payload.restarts) return job.restart(job.payload);
    });
  },

  breaches() {
    const handled = sql`select key, batch, place from handled`;
    return {
      "messages that no entity handled": sql`table posted except all ${handled}`,
      "messages that an entity handled twice, or after a rollback": sql`${handled} except all table posted`,
      "messages that an entity handled out of order": sql`
        select from (select place < lag(place) over (partition by batch order by n) as early from handled) as each
        where early`,
    };
  },
};
