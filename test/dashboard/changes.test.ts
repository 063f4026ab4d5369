import { createDashboard } from "drizzle-jobs/dashboard";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { jobReceipts } from "../../examples/shop/schema.js";
import { postgresTest } from "../support/shop.js";
import { linkIn, openDashboard, SAME_ORIGIN } from "./support.js";

const question = (action: string, filter = "name=greet") =>
  `?view=confirm&action=${action}&all=on&${filter}`;

test("a change that runs out of time offers to go on with the same jobs", async () => {
  const { db, greet, read, submit, statuses } = await openDashboard();
  await greet.enqueueMany(db, Array(1_200).fill(0));
  const first = await read(question("cancel"));
  await greet.enqueue(db, "later");

  let looks = 0;
  const afterOneBatch = Object.defineProperty({}, "aborted", { get: () => looks++ > 0 });
  const timeout = vi.spyOn(AbortSignal, "timeout").mockReturnValueOnce(afterOneBatch);
  onTestFinished(() => timeout.mockRestore());

  const halfway = /Cancel 200 more jobs\?.*Cancelled 1,000 jobs\./s;
  expect(await submit(first)).toMatch(halfway);
  const second = await submit(first);
  expect(second).toMatch(halfway);
  expect(await submit(second)).toContain("Cancelled 1,200 jobs.");
  expect((await statuses()).filter((status) => status !== "cancelled")).toEqual(["pending"]);
});

postgresTest(
  "requests that race, through several servers, make one change and all report it",
  async () => {
    const { db, queue, greet, read } = await openDashboard();
    await greet.enqueueMany(db, Array(2_500).fill(0));
    const target = linkIn(await read(question("delete")), 'method="post" action');
    const pages = Array.from({ length: 4 }, async () => {
      const server = createDashboard(queue, db, { authorize: () => true });
      const answer = await server(new Request(`https://shop.example/${target}`, SAME_ORIGIN));
      return read(answer.headers.get("location"));
    });
    for (const page of await Promise.all(pages)) expect(page).toContain("Deleted 2,500 jobs.");
  },
);

test("a retry from the failures page names the error, and runs only the window's jobs", async () => {
  const { db, greet, read, submit, statuses, failNext } = await openDashboard();
  await greet.enqueueMany(db, [1, 2, 3]);
  for (const message of ["No user 1", "No user 2", "Timed out"]) await failNext(greet, message);
  await db.execute(
    sql`update job_attempts set finished_at = now() - interval '20d' where job_id = 1`,
  );
  await db.execute(sql`update jobs set finished_at = now() - interval '20d' where id = 1`);

  const failures = await read("?view=failures&window=1h");
  const asked = await read(
    linkIn(failures.slice(failures.indexOf("No user 2")), 'class="button" id="[^"]*" href'),
  );
  expect(asked).toMatch(/Retry 1 job\?.*such as.*No user 2/s);
  expect(await submit(asked)).toContain("Retried 1 job.");
  expect(await statuses()).toEqual(["failed", "pending", "failed"]);
});

test("when the database fails midway, the page says what was done", async () => {
  const { db, greet, read, submit } = await openDashboard();
  await greet.enqueueMany(db, Array(1_500).fill(0));
  await db.execute(sql`create table pins as select 1200::bigint as job_id`);
  await db.execute(sql`alter table pins add foreign key (job_id) references jobs`);
  const stopped = await submit(await read(question("delete")));
  expect(stopped).toMatch(/Delete 500 more jobs\?.*Deleted 1,000 jobs, then stopped.*pins/s);

  await db.execute(sql`drop table pins`);
  await greet.claim(db);
  expect(await submit(stopped)).toContain("Deleted 1,499 jobs. Left alone: 1 running.");
});

test("it says so too if the receipt cannot be stored either", async () => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => logged.mockRestore());
  const { db, greet, read, submit } = await openDashboard();
  await greet.enqueueMany(db, [1, 2]);
  const asked = await read(question("delete"));
  await db.execute(sql`alter table job_receipts add check (turn = 0)`);
  expect(await submit(asked)).toContain("Deleted 2 jobs, then stopped.");
});

test("an old question changes nothing, and its row serves the next", async () => {
  const { db, greet, read, submit, statuses } = await openDashboard();
  await greet.enqueue(db);
  const asked = await read(question("delete"));
  await db.execute(sql`update job_receipts set expires_at = expires_at - interval '61 minutes'`);
  expect(await submit(asked)).toContain("This confirmation has expired");
  expect(await statuses()).toEqual(["pending"]);
  await read(question("delete"));
  expect(await db.$count(jobReceipts)).toBe(1);
});

test("a message goes only to the wait that its page showed", async () => {
  const { db, queue, admin, greet, worker, ask, read } = await openDashboard();
  const note = queue.message(
    "note",
    z.object({ text: z.string(), tone: z.enum(["calm", "urgent"]).optional() }),
  );
  const { id } = await greet.enqueue(db);
  const working = worker().handle(greet, async (job) => {
    for (const name of ["first", "second"]) await job.receive(name, note);
  });
  await working.drain();
  const page = await read(`?view=job&id=${id}`);
  expect(page.replaceAll("&quot;", '"')).toContain(
    '{ "text": string, "tone"?: "calm" | "urgent" }',
  );
  const target = linkIn(page, 'enctype="multipart/form-data" action');
  const send = async (text) => {
    const body = new FormData();
    body.set("data", JSON.stringify({ text }));
    return (await ask(target, { ...SAME_ORIGIN, body })).status;
  };

  expect(await read(target)).toContain("That change was not made");
  expect([await send("one"), await send("one"), await send("two")]).toEqual([303, 303, 400]);
  await working.drain();
  expect(await send("three")).toBe(400);
  expect(await admin.get(id)).toMatchObject({
    inbox: [],
    waits: [{ received: { data: { text: "one" } } }, { received: null }],
  });
});
