// The example agent through its routes. agent-page.test.ts has it in a browser.
import { PermanentError } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import { queue } from "../../examples/agent/chat.js";
import { scriptedModel } from "../../examples/agent/model.js";
import { jobChunks, jobMessages, jobSteps } from "../../examples/shop/schema.js";
import { statuses } from "../support/queue-checks.js";
import { openChat, words } from "./agent-support.js";

const results = ({ answer }) => answer.flatMap((part) => (part.type === "result" ? part.text : []));

test("a second click does not approve the next tool, whose deadline then passes", async () => {
  const { db, post, ask, saved, worker } = await openChat();
  const t = testQueue(queue, db);
  const working = worker(scriptedModel);
  const { id } = await ask("Refund order 7");
  await working.drain();
  const call = (await db.select().from(jobChunks)).find(({ value }) => value.type === "call").value;
  for (const _ of ["click", "second click"]) {
    await post(`/turns/${id}/decision`, { callId: call.id, approved: true });
    await working.drain();
  }
  await t.advance("10m", working);
  expect((await saved()).map(results)).toEqual([
    ["Refunded order 7.", "Not run: nobody approved it in time."],
  ]);

  expect(await db.$count(jobMessages)).toBe(1);
  await ask("Refund order 8");
  await working.drain();
  expect(await db.$count(jobMessages)).toBe(0);
});

test("one job takes turn after turn and keeps no old steps, and a new one follows a quiet day", async () => {
  const { db, ask, saved, worker } = await openChat();
  const t = testQueue(queue, db);
  const working = worker(async function* (turns) {
    yield* words(turns.map(({ question }) => question).join("+"));
  });
  for (const question of ["a", "b", "c"]) {
    await ask(question);
    await working.drain();
  }
  expect([await statuses(db), await db.$count(jobSteps)]).toEqual([["pending"], 1]);
  await t.advance("1d", working);
  await ask("d");
  await working.drain();
  expect(await statuses(db)).toEqual(["completed", "pending"]);
  expect((await saved()).flatMap(({ answer }) => answer)).toEqual(
    words("a", "a+b", "a+b+c", "a+b+c+d"),
  );
});

test("Stop ends a turn that no worker has begun, and a late Stop spares the next turn", async () => {
  const { post, ask, saved, worker } = await openChat();
  const working = worker(async function* () {
    yield* words("Hello");
  });
  const first = await ask("One");
  await post(`/turns/${first.id}/stop`);
  await working.drain();
  const second = await ask("Two");
  await working.drain();
  await ask("Three");
  await post(`/turns/${second.id}/stop`);
  await working.drain();
  expect(await saved()).toMatchObject([
    { status: "stopped", answer: [] },
    { status: "answered", answer: words("Hello") },
    { status: "answered", answer: words("Hello") },
  ]);
});

test("a model that fails for good ends the turn, and the chat goes on", async () => {
  const { ask, saved, worker } = await openChat();
  const working = worker(async function* (turns) {
    yield* words("Well");
    if (turns.length === 1) throw new PermanentError("Out of credit");
  });
  for (const question of ["One", "Two"]) {
    await ask(question);
    await working.drain();
  }
  expect(await saved()).toMatchObject([
    { status: "failed", answer: words("Well") },
    { status: "answered", answer: words("Well") },
  ]);
});

test("requests that are wrong, or from another site, change nothing", async () => {
  const { db, app, path, post, ask, saved } = await openChat();
  const { id } = await ask("First");
  const responses = await Promise.all([
    post(`${path}/turns`, { question: "Too soon" }),
    post(`${path}/turns`, { question: " " }),
    post(`${path}/turns`, { question: "\0" }),
    post("/turns/1/stop"),
    post(`/turns/${id}/decision`, { approved: true }),
    app.request(`/turns/${id}/events`, { headers: { "Last-Event-ID": "last" } }),
    app.request(`/turns/${crypto.randomUUID()}/events`),
    app.request(`/turns/${id}/stop`, { method: "POST", headers: { Origin: "https://a.example" } }),
    app.request(`http://a.example${path}/turns`),
  ]);
  expect(responses.map(({ status }) => status)).toEqual([
    409, 400, 400, 400, 400, 400, 404, 403, 403,
  ]);
  expect([(await saved()).length, await db.$count(jobMessages), await statuses(db)]).toEqual([
    1,
    1,
    ["pending"],
  ]);
});
