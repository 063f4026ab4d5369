// The app works on tickets and their jobs in any order, while the jobs write to those tickets. The
// producers report any transaction that fails, so none may be lost to a lock of the queue's.
import { setTimeout as sleep } from "node:timers/promises";
import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { recordEffect } from "../records.js";
import { queue, type Workload } from "../workload.js";

/** Few, so that the app and the jobs keep meeting. */
const TICKETS = 6;

const answer = queue.define<{ ticket: number; fails: boolean }>("answer");

const ofTicket = (ticket) => sql`name = 'answer' and ticket_id = ${ticket}`;

/** Each gives the number of jobs that it added. */
const ACTIONS = {
  enqueue: (tx, ticket, random) => enqueue(tx, ticket, random),
  "enqueue with a key": (tx, ticket, random) => enqueue(tx, ticket, random, { uniqueKey: ticket }),
  cancel: (tx, ticket) => queue.cancel(tx, ofTicket(ticket)).then(() => 0),
  retry: (tx, ticket) => queue.retry(tx, ofTicket(ticket)).then(() => 0),
  async update(tx, ticket) {
    await tx.execute(sql`update tickets set edits = edits + 1 where id = ${ticket}`);
    return 0;
  },
  // The delete unlinks the ticket's jobs, which locks them. A new ticket takes its place.
  async delete(tx, ticket) {
    await tx.execute(sql`delete from tickets where id = ${ticket}`);
    await tx.execute(sql`insert into tickets values (${ticket})`);
    return 0;
  },
};

async function enqueue(tx, ticket, random, options = {}) {
  const { duplicate } = await answer.enqueue(tx, { ticket, fails: random.oneIn(10) }, options);
  return duplicate ? 0 : 1;
}

export const workload: Workload = {
  weight: 2,
  mayEndUndone: [answer.name],
  // The soak's schema is the shop's, whose own link belongs to the ledger. So the database links these.
  setup: `
    create table tickets (id int primary key, edits int not null default 0, answers int not null default 0);
    insert into tickets select generate_series(1, ${TICKETS});
    alter table jobs add ticket_id int references tickets on delete set null;
    create index on jobs (ticket_id) where ticket_id is not null;
    create function link_ticket() returns trigger language plpgsql as $$ begin
      new.ticket_id = new.payload ->> 'ticket';
      return new;
    end $$;
    create trigger link_ticket before insert on jobs
    for each row when (new.name = 'answer') execute function link_ticket()`,

  async produce(tx, { size }, random) {
    // One at a time, so that any deadlock is with a worker.
    await tx.execute(sql`select pg_advisory_xact_lock(hashtext('tickets'))`);
    const tickets = [random.between(1, TICKETS), random.between(1, TICKETS)];
    let added = 0;
    for (let left = random.between(2, 8); left > 0 && added < size; left--) {
      added += await random.pick(Object.values(ACTIONS))(tx, random.pick(tickets), random);
    }
    return added;
  },

  handle(worker) {
    worker.handle(answer, ({ id, attempt, payload: { ticket, fails }, complete }) => {
      if (fails && attempt === 1) throw new PermanentError("It fails until the app retries it.");
      return complete(async (tx) => {
        await tx.execute(sql`update tickets set answers = answers + 1 where id = ${ticket}`);
        await sleep(20); // the time in which the app can come between
        await recordEffect(tx, id);
      });
    });
  },

  breaches: () => ({
    "answers whose writes disagree with their status": sql`
      select from jobs left join effects on job_id = jobs.id
      where name = 'answer' group by jobs.id having count(n) <> (status = 'completed')::int`,
    "attempts that answers spent on the app's locks": sql`
      select from job_attempts join jobs on jobs.id = job_id
      where name = 'answer' and outcome <> 'lost' and error ->> 'name' <> 'PermanentError'`,
    "answers that failed with no cause of their own": sql`
      select from jobs
      where name = 'answer' and status = 'failed' and not (payload -> 'fails')::boolean`,
  }),
};
