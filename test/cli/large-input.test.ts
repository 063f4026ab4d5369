import { expect } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { postgresTest } from "../support/shop.js";
import { useApps } from "./app.js";

const { openApp } = useApps();

const refusal = (reason) => ({ code: 2, stdout: "", stderr: expect.stringMatching(reason) });

postgresTest("a file that is larger than the heap is enqueued whole, or refused", async () => {
  const { db, project, run, json } = await openApp();
  const lines = `${JSON.stringify("é".padEnd(50_000, "x"))}\r\n`.repeat(2_000);
  await project.write({ "jobs.jsonl": lines, "one-line.json": lines.replaceAll("\r\n", ",") });
  project.variables.NODE_OPTIONS = "--max-old-space-size=96";

  expect(await run("enqueue", "task", "-f", "jobs.jsonl")).toEqual(refusal(/limit.*--lines/s));
  expect(await run("enqueue", "task", "-f", "one-line.json", "--lines")).toEqual(
    refusal(/Line 1 is over the limit/),
  );
  const added = await json("enqueue", "task", "-f", "jobs.jsonl", "--lines");
  expect(added.map(({ id }) => id)).toEqual(Array.from({ length: 2_000 }, (_, at) => at + 1));
  expect(await db.$count(jobs)).toBe(2_000);
});

postgresTest("a bad line after the first batch is named, and no job is added", async () => {
  const { db, project, run } = await openApp();
  // A file is read in pieces of 64 KiB, and the first piece ends inside this line end.
  const first = `${"1".padEnd(2 ** 16 - 1)}\r\n\r\n`;
  await project.write({ "jobs.jsonl": `${first}${"1\r\n".repeat(20_010)}{"a": "\\u0000"}\r\n2` });

  expect(await run("enqueue", "task", "-f", "jobs.jsonl", "--lines")).toEqual(
    refusal(/Line 20013: .*payload\.a has a NUL/),
  );
  expect(await db.$count(jobs)).toBe(0);
});
