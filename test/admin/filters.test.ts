import { createQueue, jobTables, PermanentError } from "drizzle-jobs";
import { createDashboard } from "drizzle-jobs/dashboard";
import { sql } from "drizzle-orm";
import { text } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { orders } from "../../examples/shop/schema.js";
import { linkIn, openDashboard } from "../dashboard/support.js";

const idsIn = (page) => [...page.matchAll(/Select job (\d+)/g)].map(([, id]) => Number(id));

test("jobs that wait for a message are counted apart from scheduled ones, and listed by message", async () => {
  const { db, queue, admin, worker, read, statsOf } = await openDashboard();
  const [manager, finance] = [queue.message("manager"), queue.message("finance")];
  const refund = queue.define("refund");
  await refund.enqueueMany(db, ["forever", "a week", "sleeps"]);
  await refund.enqueue(db, "delayed", { delay: "1h" });
  await refund.enqueue(db, "behind", { dependsOn: [1] });
  const working = worker().handle(refund, async (job) => {
    if (job.payload === "sleeps") return job.sleep("nap", "1d");
    await job.receive("first", manager, job.payload === "a week" ? { timeout: "7d" } : {});
    await job.receive("second", finance);
  });
  await working.drain();

  const found = async (filter) => (await admin.list(filter)).jobs.map(({ id }) => id).sort();
  expect(await statsOf("refund")).toMatchObject({
    counts: { awaiting: { value: 2 }, scheduled: { value: 2 }, waiting: { value: 1 } },
    why: { awaiting: { jobId: 1, waitingFor: [{ kind: "message" }] }, scheduled: { jobId: 4 } },
  });
  expect(await found({ status: "scheduled" })).toEqual([3, 4]);
  expect(await found({ status: "waiting" })).toEqual([5]);
  expect(await found({ message: "manager" })).toEqual([1, 2]);
  expect(await found({ message: "manager", status: "scheduled" })).toEqual([]);
  expect(idsIn(await read("?view=jobs&status=waiting"))).toEqual([5, 2, 1]);
  const both = { status: ["waiting", "awaiting"] };
  const { next } = await admin.list(both, { limit: 2 });
  expect((await admin.list(both, { after: next })).jobs).toMatchObject([{ id: 1 }]);
  expect((await admin.count(both)).value).toBe(3);
  expect(await read("")).toMatch(/>Waiting<\/span><b>3</);

  // A job that has moved on to its next wait is no longer one of those that were counted.
  const plan = await admin.plan("cancel", { message: "manager" });
  await manager.send(db, 1);
  await working.drain();
  expect(await plan.run()).toBe(1);
  expect(idsIn(await read("?view=jobs&message=finance"))).toEqual([1]);
  expect((await admin.list({ ids: [1] })).jobs).toMatchObject([{ awaitedMessages: ["finance"] }]);
});

test("a filter can name one of a job's calls, and its chip leads to the caller", async () => {
  const { db, queue, admin, greet, worker, read } = await openDashboard();
  const part = queue.define("part");
  const { id } = await greet.enqueue(db);
  await worker()
    .handle(greet, async (job) => {
      await job.callMany("first", part, [1]);
      await job.callMany("second", part, [2, 3, 4]);
    })
    .handle(part, () => Promise.reject(new PermanentError("No")))
    .drain();

  expect(await admin.count({ caller: id, status: "failed" })).toMatchObject({ value: 4 });
  await expect(admin.list({ call: "first" })).rejects.toThrow("call needs caller");
  const filter = `caller=${id}&call=first&status=failed`;
  const page = await read(`?view=jobs&${filter}`);
  expect(idsIn(page)).toEqual([2]);
  expect(linkIn(page, 'class="chip"><a href')).toBe(`?view=job&id=${id}`);
  expect(await read(`?view=confirm&action=retry&all=on&${filter}`)).toContain("Retry 1 job?");
});

test("a group shows its main wordings, and a filter by text picks out one of them", async () => {
  const { db, admin, greet, failNext, read, submit, statuses } = await openDashboard();
  const failedTo = (host, status) => `Failed to fetch https://${host}.example/14045 (${status})`;
  const errors = [
    failedTo("a", 404),
    failedTo("b", 404),
    failedTo("b", 404),
    failedTo("a", 429),
    failedTo("a", 500),
  ];
  await greet.enqueueMany(db, errors);
  for (const message of errors) await failNext(greet, message);

  const { groups } = await admin.failures();
  expect(groups.map(({ failed }) => failed)).toEqual([3, 1, 1]);
  expect(groups[0].mainWordings).toMatchObject([
    { jobs: 2, error: { message: errors[1] } },
    { jobs: 1, error: { message: errors[0] } },
  ]);
  expect(idsIn(await read(linkIn(await read("?view=failures"), "<li><a href")))).toEqual([3, 2]);

  const count = async (errorText) => (await admin.count({ errorText })).value;
  const texts = [
    "404",
    "(429)",
    " FAILED  to fetch",
    "PermanentError: Failed",
    "b.example",
    ".*",
    "%",
  ];
  expect(await Promise.all(texts.map(count))).toEqual([3, 1, 5, 5, 2, 0, 0]);
  await expect(admin.retry({ errorText: " " })).rejects.toThrow("errorText must be some text");
  await submit(await read("?view=confirm&action=retry&all=on&errorText=429"));
  expect(await statuses()).toEqual(["failed", "failed", "failed", "pending", "failed"]);
});

test("neither the wordings nor a filter by text give away what redact hides", async () => {
  const { db, greet, failNext, read } = await openDashboard({
    redact: (value, { field }) =>
      field === "error" ? value.message.replace(/\S+@\S+/, "[mail]") : value,
  });
  await greet.enqueueMany(db, [1, 2]);
  for (const user of ["s3cret", "other"]) await failNext(greet, `No user ${user}@acme.example`);

  expect(await read("?view=failures")).toMatch(/^(?!.*s3cret).*2 wordings/s);
  expect(idsIn(await read("?view=jobs&errorText=no+user"))).toEqual([2, 1]);
  expect(await read("?view=jobs&errorText=s3cret")).toContain("No job matches");
  const question = await read("?view=confirm&action=retry&all=on&errorText=s3cret");
  expect(question).toContain("No job would change");
});

test("a search takes a label before a value with spaces, and a filter an id with its #", async () => {
  const { db, admin, read } = await openDashboard();
  await db.execute(sql`alter table jobs add column customer text`);
  await db.execute(
    sql`insert into jobs (name, payload, customer) values ('greet', '1', 'Acme Corp')`,
  );
  const queue = createQueue(jobTables({ columns: { customer: text("customer") } }));
  const dashboard = createDashboard(queue, db, { authorize: () => true });
  for (const q of ["customer Acme Corp", 'Customer: "acme corp"', "Acme Corp"]) {
    const url = `https://shop.example/?${new URLSearchParams({ view: "search", q })}`;
    expect(await (await dashboard(new Request(url))).text(), q).toContain(
      "Jobs with customer Acme Corp",
    );
  }

  expect(await read("?view=jobs&link.orderId=%235555")).toContain("No job matches");
  await expect(admin.list({ linkText: { orderId: "five" } })).rejects.toThrow("fit orderId");
});

test.for([true, false])(
  "an order's search shows the one child of many that failed (linked: %s)",
  async (isLinked) => {
    const { db, queue, worker, read } = await openDashboard();
    const [{ id: orderId }] = await db
      .insert(orders)
      .values({ customer: "Ada", totalCents: 1 })
      .returning();
    const link = () => ({ orderId });
    const [whole, part] = [
      queue.define("whole", { link }),
      queue.define("part", isLinked ? { link } : {}),
    ];
    await whole.enqueue(db);
    await worker()
      .handle(whole, (job) => job.callMany("parts", part, [...Array(50).keys()]))
      .handle(
        part,
        ({ payload }) => payload === 3 && Promise.reject(new PermanentError("No stock")),
      )
      .drain();
    expect(await read(`?view=search&q=order+${orderId}`)).toMatch(/1 job failed.*No stock/s);
  },
);
