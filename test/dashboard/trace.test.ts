import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import { axisOf } from "../../src/dashboard/parts/axis.js";
import { linkIn, openDashboard, SAME_ORIGIN } from "./support.js";

const linksIn = (page, text) =>
  [
    ...page.matchAll(new RegExp(`href="([^"]*)">(?:<svg[^>]*><path[^>]*></svg>)?${text}<`, "g")),
  ].map(([, link]) => link.replaceAll("&amp;", "&"));

async function withTwoCalls(options = {}) {
  const shop = await openDashboard(options);
  const { db, queue, greet, worker } = shop;
  const part = queue.define("part", { maxAttempts: 1 });
  await greet.enqueue(db);
  await worker()
    .handle(greet, async (job) => {
      await job.callMany("s3cret first", part, [0, 1]);
      await job.callMany("s3cret second", part, [1, 1, 1]);
    })
    .handle(part, (job) => job.payload && Promise.reject(new Error("Out of stock")))
    .drain();
  return shop;
}

test("a call shows its children's failures, and leads to its own children only", async () => {
  const { read } = await withTwoCalls();
  const page = await read("?view=job&id=1");
  expect(page).toMatch(/<li id="step-1" class="failed">.*?1 failed, 1 completed.*?Out of stock/s);
  const list = await read(linksIn(page, "1 failed")[0]);
  expect(list.match(/Select job \d+/g)).toEqual(["Select job 3"]);
});

test("a hidden step name is in no link, and no search tells what it contains", async () => {
  const { read } = await withTwoCalls({
    redact: (value, { field }) => (field === "key" ? "[hidden]" : value),
  });
  const page = await read("?view=job&id=1");
  expect(page).toContain("1 failed");
  expect(page).not.toMatch(/s3cret|caller=/);
  expect(await read("?view=job&id=1&find=s3c")).toContain("No step matches.");
});

test("a retry from a step asks by its name as shown, and runs that step and the later ones again", async () => {
  const { db, greet, worker, read, submit } = await openDashboard({
    redact: (value, { field }) => (field === "key" ? value.replace("s3cret", "hidden") : value),
  });
  await greet.enqueue(db, null, { maxAttempts: 1 });
  const ran = [];
  const working = worker().handle(greet, async (job) => {
    for (const n of [1, 2, 3]) await job.step(`s3cret ${n}`, () => ran.push(n));
    if (ran.length === 3) throw new Error("No");
  });
  await working.drain();

  const link = linksIn(await read("?view=job&id=1"), "Retry from this step")[1];
  const question = await read(link);
  expect(question).toContain("Retry 1 job from &quot;hidden 2&quot;?");
  expect(question).not.toContain("s3cret");
  expect(await submit(question)).toContain("Retried 1 job.");
  expect(await read(link)).toContain("no longer has that step");
  await working.drain();
  expect(ran).toEqual([1, 2, 3, 2, 3]);
});

test("a form names its wait and its match, and is refused once that wait has ended", async () => {
  const { db, queue, admin, greet, worker, read, ask } = await openDashboard();
  const decided = queue.message("decided");
  const { id } = await greet.enqueue(db);
  const working = worker().handle(greet, async (job) => {
    for (const name of ["manager", "finance"])
      await job.receive(name, decided, { match: { n: 1 } });
  });
  await working.drain();
  const page = await read(`?view=job&id=${id}`);
  expect(page).toMatch(/To the wait <code><bdi>manager<.*contains <code><bdi>{&quot;n&quot;:1}/);

  await admin.send(id, "decided", { n: 1 });
  await working.drain();
  const body = new URLSearchParams({ data: '{"n": 1, "typed": true}' });
  const refusal = await (await ask(linkIn(page, "formaction"), { ...SAME_ORIGIN, body })).text();
  expect(refusal).toContain("That wait has ended");
  expect(refusal).not.toContain("typed");
  expect((await admin.trace(id)).spans[1]).toMatchObject({ name: "finance", state: "waiting" });
});

test("a workflow has run for as long as all its runs and waits", async () => {
  const { db, queue, greet, worker, read } = await openDashboard();
  await greet.enqueue(db);
  const working = worker().handle(greet, (job) => job.sleep("nap", "3h"));
  await working.drain();
  await testQueue(queue, db).advance("3h");
  await working.drain();
  expect(await read("?view=jobs")).toContain('data-label="Ran for">3h<');
});

test("the axis shortens a long wait, and keeps the work on either side to one scale", () => {
  const row = (kind, from, to) => ({ kind, startedAt: new Date(from), endedAt: new Date(to) });
  const week = 7 * 86_400_000;
  const rows = [row("step", 0, 100), row("sleep", 100, week), row("step", week, week + 300)];
  const { place, cuts } = axisOf(rows);
  const [first, wait, last] = rows.map((one) => place(one.endedAt) - place(one.startedAt));
  expect(cuts).toHaveLength(1);
  expect(wait).toBeLessThan(0.2);
  expect(last / first).toBeCloseTo(3);
  expect(first + wait + last).toBeCloseTo(1);
  expect(axisOf([row("step", 5, 5)]).place(new Date(5))).toBe(0);
});
